"""Turns the saved state of an earlier format into today's, before anything else reads it."""
