"""A deployment on one machine: events in files or pipes, state in a folder."""
