"""Verma et al. §5, first algorithm: an ensemble of the sites' models, weighted by how they score at every site."""

from peerfuse._pickles import Leftover

Ensemble = Member = Leftover  # the names that a model pickled by version 0.1 looks for here
