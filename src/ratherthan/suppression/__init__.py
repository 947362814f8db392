"""Taking concepts away from a model, so that it cannot learn them again from other channels."""
