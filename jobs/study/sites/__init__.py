"""What the sites do for every analysis; and the flow of rows, Table 1 and curves."""
