"""Run folders: atomic saves, checkpoints and the format's version."""
