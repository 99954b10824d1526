"""How links in a stream are tested."""
