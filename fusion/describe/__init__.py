"""Pooled statistics of each column, from sums alone."""
