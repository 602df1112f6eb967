"""Hoang et al.'s experts, and how their data is dealt."""
