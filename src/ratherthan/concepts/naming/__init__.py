"""Automatic names, from an image-text model and a vocabulary."""
