"""The HTTP gateway: an ordinary asker that serves a swarm, or a model file."""
