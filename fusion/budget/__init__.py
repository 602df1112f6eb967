"""A site's privacy budget: the noise that it buys, and the ledger of what has been spent."""
