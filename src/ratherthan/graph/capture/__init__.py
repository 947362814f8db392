"""From a user's module or exported program to a graph."""
