"""Swarm files, site files and keys."""
