"""Results in words and charts, for the terminal and as HTML."""
