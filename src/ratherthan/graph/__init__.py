"""A model as a checked list of operators: capturing it, cutting it at a layer, and running it."""
