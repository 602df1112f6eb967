"""Boosted forests that are grown from sums, and blending them with a kernel surrogate."""
