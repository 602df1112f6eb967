"""Asking a swarm, with no word of any one job."""
