"""Agents and askers as state machines: events and the time go in, and effects come out. No I/O."""
