"""What each policy would have gained on a log, and how far the log supports that."""
