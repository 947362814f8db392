"""Concepts: groups of channels, their example crops and their names."""
