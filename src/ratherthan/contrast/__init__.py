"""The paper's contrast and the verified one, as plain data."""
