"""The commands' arguments and printing. The work is done elsewhere."""
