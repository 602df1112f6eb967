"""Graphs, spanning trees, the Eq. 11 sum and membership. No sockets and no clock."""
