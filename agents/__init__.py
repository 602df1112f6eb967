"""The agent. `protocol` is a pure state machine; `runtime` drives it over ZeroMQ, and `simulation` on virtual time."""
