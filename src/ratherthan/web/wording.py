"""Messages for a person in a browser, who has no command line."""

import re

from fastapi.exceptions import RequestValidationError

_OPTION = re.compile(r"(?<![\w-])--[a-z]")
_FIELDS = {"max_margin": "lead", "rather_than": "other class", "near_miss": "near miss"}


def for_browser(message: str) -> str:
    """Without the sentences that name an option."""
    return " ".join(sentence for sentence in re.split(r"(?<=\.) ", message) if not _OPTION.search(sentence))


def refusal_for_browser(message: str) -> str:
    shorter = for_browser(message)
    return message if shorter == message else f"{shorter or 'That does not work here.'} Choose something else."


def invalid_request(error: RequestValidationError) -> str:
    field = next((str(part) for part in reversed(error.errors()[0]["loc"]) if isinstance(part, str)), "request")
    return (
        f"The {_FIELDS.get(field, field)} has a value that cannot be used. Correct it, or start again from the images."
    )
