"""The main job, and the solvers that it can use."""
