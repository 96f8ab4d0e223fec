"""Matrix products under a proved error bound."""
