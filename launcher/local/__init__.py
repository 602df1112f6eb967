"""Swarms of real processes on this machine, and folders to try them on."""
