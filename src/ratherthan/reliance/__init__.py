"""How much a model relies on some concepts across a gallery, by erasing them beside a control."""
