"""Distilling the swarm into one surrogate that needs no agent."""
