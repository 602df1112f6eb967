"""Frozen public models that turn texts or images into rows of numbers."""
