"""Data sets, training and evaluation. The service never imports this package."""
