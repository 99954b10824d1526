"""Tasks on streams of events."""
