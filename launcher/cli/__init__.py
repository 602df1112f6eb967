"""The `peerfuse` command. A command that belongs to one folder is in the `cli.py` of that folder."""
