"""Nine kernels in the public language, beside CUDA that was written for each type."""
