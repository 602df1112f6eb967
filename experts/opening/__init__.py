"""From what a site's settings name to an expert: loading the model, choosing its adapter, and trying it."""
