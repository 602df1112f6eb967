"""The exact pooled linear, logistic or Poisson regression, by summed Newton steps."""
