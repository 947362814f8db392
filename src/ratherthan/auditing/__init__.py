"""What a model relies on across a whole gallery, from what the gallery stores."""
