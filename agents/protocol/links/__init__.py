"""Reliable links between parties, and which of them are kept open."""
