"""Evaluations: making them, and what they say."""
