"""The GPU back end: Triton kernels on CuPy arrays."""
