"""A differentially private forest, and the ledger of the budget that a site spends on it."""
