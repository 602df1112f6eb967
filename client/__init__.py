"""What an asker runs: the swarm as it sees it, its connection, results and models."""
