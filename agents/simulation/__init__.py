"""The protocol on virtual time, under random faults."""
