"""Images in: folders, tables, decoding, alterations and the drawn demo set."""
