"""Six self-tuning kernels on real data, beside the best exact ones."""
