"""From the IR to machine code, and running that.

`machine` and `host` load LLVM, so import them inside the function that needs one.
"""
