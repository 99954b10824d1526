"""DEDGCN's training, and its embeddings, links and labels on snapshots."""
