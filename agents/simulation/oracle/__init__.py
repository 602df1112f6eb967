"""What a swarm should answer, by brute force from docs/reference/rules.md. It imports nothing from `fusion/`."""
