"""The jobs that fit a formula: pooled, site by site, leaving out each site, and for propensity weights."""
