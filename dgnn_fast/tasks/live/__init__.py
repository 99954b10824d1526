"""A trained model in the user's own ids and times, kept current as events arrive."""
