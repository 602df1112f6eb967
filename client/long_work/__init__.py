"""Work that takes many jobs: its stages, its checkpoint, and outlasting an outage."""
