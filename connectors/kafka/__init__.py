"""Moves records to and from Kafka, through either of two client libraries."""
