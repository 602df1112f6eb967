"""What a method may ask for, what a job is, and running one with no network."""
