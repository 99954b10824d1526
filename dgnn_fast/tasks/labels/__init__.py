"""What streams and snapshots share in learning labels."""
