"""Seeded trials of a simulated swarm under random faults."""
