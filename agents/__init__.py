"""The agent process and the client: wire format, links, jobs.

`node` and `asker` are pure state machines. `process` and `connection` drive them over ZeroMQ, and `simulator`
drives the same code on virtual time.
"""
