"""The protocol on virtual time, and the answers that it should give."""
