"""The `liftstream` command."""
