"""A trained model in the user's ids and times."""
