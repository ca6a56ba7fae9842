"""Campaign tables: read as people save them, audited, and turned into events."""
