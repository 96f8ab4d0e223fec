"""Running a lowered program in NumPy, a tile of indices at a time, with a GPU's rounding."""
