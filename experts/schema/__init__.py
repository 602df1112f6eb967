"""Finding out what a model takes, and giving it exactly that."""
