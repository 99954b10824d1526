"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """Bad data, settings or files. The command line prints it and exits with status 2."""
