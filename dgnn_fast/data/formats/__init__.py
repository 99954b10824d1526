"""Public data sets: where they are, their layouts, and their quirks."""
