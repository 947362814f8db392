"""The gallery on disk, and the near-miss search."""
