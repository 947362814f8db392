"""Paths as they stand in a saved report."""

import re

_ABSOLUTE_FOLDER = re.compile(r"(?:^|(?<=:))(?:[A-Za-z]:)?[/\\](?:.*[/\\](?=.))?", re.DOTALL)


def shareable(path: str) -> str:
    """An absolute path shrinks to its last name, also behind a prefix such as "local-dir:". A report is passed on."""
    return _ABSOLUTE_FOLDER.sub("", path, count=1)
