"""Training on a stream of events."""
