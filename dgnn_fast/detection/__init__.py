"""Incidents in a log or a series of snapshots, found by signals that each know their past."""
