"""Compiled code: arrays in, arrays out. Its modules load Numba, so import them inside the function that needs one."""
