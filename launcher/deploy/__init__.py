"""Deploying: joining a swarm, and laying it out for Compose or Kubernetes."""
