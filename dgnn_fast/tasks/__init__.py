"""Training, evaluation, live prediction and saved runs."""
