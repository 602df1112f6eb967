"""Verma et al. §5, first algorithm: an ensemble of the sites' models, weighted by how they score at every site."""
