"""Fitting a new head, and training a graph's weights."""
