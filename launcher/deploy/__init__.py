"""A swarm laid out for containers."""
