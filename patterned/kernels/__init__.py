"""Machine code: arrays in, arrays out.

`jit` loads LLVM and `products` loads Numba, so import those inside the function that needs one. The other modules hold
`Kernel`s, which load nothing for a small job.
"""
