"""What a model's outputs mean: `source` asks the model, `settle` decides, and `meaning` reads its answers so."""
