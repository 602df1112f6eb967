"""An agent's state machine: it admits jobs, opens attempts and takes part in them."""
