"""The files that askers and servers keep."""
