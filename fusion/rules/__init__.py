"""How the sites' ballots on a row become one answer, one rule a file."""
