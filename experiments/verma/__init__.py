"""Verma et al.'s networks, and how their images are dealt."""
