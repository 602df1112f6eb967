"""Typed rows; reading and writing them, and matching their names."""
