"""Parts: kinds of region that recur across a gallery, and the edits that erase or paste them."""
