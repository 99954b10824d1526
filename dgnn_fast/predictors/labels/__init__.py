"""Node and edge labels, for streams and snapshots alike."""
