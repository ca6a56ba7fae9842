"""Moves and commits records: files and Kafka."""
