"""Classifiers: loading them from each library, storing them, and what their outputs mean."""
