"""DGNN-MN on a stream: its training, and its use as a `Scorer`."""
