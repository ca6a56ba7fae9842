"""The decision loop. Events in, decisions out: no I/O, clock or threads."""
