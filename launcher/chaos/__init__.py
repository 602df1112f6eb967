"""Injecting faults into a running swarm, and checking every answer."""
