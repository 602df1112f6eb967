"""What a swarm should answer, by brute force from docs/rules.md. It imports nothing from `fusion/`."""
