"""Judging predictions against labels, and learning from them."""
