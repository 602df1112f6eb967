"""What the gateway answers at each path."""
