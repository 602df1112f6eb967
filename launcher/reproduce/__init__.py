"""The papers' figures and tables, over real agent processes."""
