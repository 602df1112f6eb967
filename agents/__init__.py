"""The agent. `protocol` is a pure state machine; `process` drives it over ZeroMQ, and `simulation` on virtual time."""
