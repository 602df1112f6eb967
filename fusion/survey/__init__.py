"""What depends only on who is present: the task, the classes and the scales."""
