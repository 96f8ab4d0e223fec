"""The NumPy back end: the same bits as the GPU, for laptops and CI."""
