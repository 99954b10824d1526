"""Pair history under a learnt head: its training, and its use as a `Scorer`."""
