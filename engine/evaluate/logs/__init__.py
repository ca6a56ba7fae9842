"""Tables, streams and settled decisions, each made into a log that can be scored."""
