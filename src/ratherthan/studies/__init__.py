"""Studies of a whole gallery, as plain data."""
