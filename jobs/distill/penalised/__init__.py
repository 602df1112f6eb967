"""Ridge, lasso and logistic regression by summed gradients, for wide tables and texts."""
