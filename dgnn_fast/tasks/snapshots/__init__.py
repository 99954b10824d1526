"""DEDGCN's tasks: embeddings, links, labels, clusters and anomalies on snapshots."""
