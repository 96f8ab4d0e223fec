"""Odd, small and awkward calls, beside the plain ones that they stand in for."""
