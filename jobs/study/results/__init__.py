"""What a study gives the asker. Each result says what it is of, shows as a table, and draws itself."""
