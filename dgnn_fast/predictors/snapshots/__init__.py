"""DEDGCN and its heads, moving through snapshots."""
