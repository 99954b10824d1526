"""Abnormal snapshots, found by how badly DEDGCN predicts them."""
