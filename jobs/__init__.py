"""The built-in features, a folder for each."""
