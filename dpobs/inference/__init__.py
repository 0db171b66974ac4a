"""Running trained models. This package does not import the training engine."""
