"""The agent's process, its threads and its sockets."""
