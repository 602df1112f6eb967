"""The agent's process: its loop, its log and its metrics."""
