"""The papers' set-ups, and loaders for their data."""
