"""Pair history and a network, moving through a stream."""
