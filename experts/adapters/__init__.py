"""What is particular to each library's models, one library a file."""
