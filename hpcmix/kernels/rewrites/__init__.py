"""Programs made from programs: SAGE's three approximations, and those that check them."""
