"""From events and settings to a trained predictor."""
