"""Says whether a difference looks like rounding or like a bug."""
