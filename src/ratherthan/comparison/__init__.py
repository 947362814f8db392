"""`compare`: what changed between two models, on the same images and the same edits."""
