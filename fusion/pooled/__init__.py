"""Statistics of all sites' rows together, from sums: the toolbox for a new job."""
