"""Loops over plain arrays. `products` loads LLVM, so import it inside the function that needs it. The other modules
hold `Kernel`s, which load nothing for a small job.
"""
