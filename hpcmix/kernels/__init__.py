"""Adaptive kernels: traced from Python, lowered to a precision, and run as CUDA or NumPy."""
