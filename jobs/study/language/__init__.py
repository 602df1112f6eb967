"""The small language of criteria, derived columns and formulas. Nothing in it is ever run as Python."""
