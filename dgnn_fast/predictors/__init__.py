"""Trained models over node numbers."""
