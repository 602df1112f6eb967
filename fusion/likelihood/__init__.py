"""Maximum likelihood over all sites' rows: Newton's method by sums, and the families of a generalised linear model."""
