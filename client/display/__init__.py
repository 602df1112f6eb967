"""Showing things to people: in a terminal, a notebook or a page."""
