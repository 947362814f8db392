"""Names from a vision-language model at an OpenAI-compatible address. What it replies is never more than text."""

import base64
import io
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
from PIL import Image

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.vocabulary import OWN, Term, parse_term
from ratherthan.concepts.naming.wording import named
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.errors import RatherthanError
from ratherthan.terminal import note, track

KEY_VARIABLE = "RATHERTHAN_VLM_KEY"
SECONDS = 120
_EXAMPLES, _SIDE = 6, 192
_MOST_BYTES, _MOST_WORDS, _MOST_LETTERS = 2**18, 7, 60
# It gives no odds, and a name without any is a manual one.
_CONFIDENCE = 0.5
_QUESTION = (
    "These are close-ups from different photos. {where} the same kind of region. Name it as a specialist would, "
    "by the part and its look, such as: a curved spout. Reply with at most five words and nothing else, "
    "or with: unknown"
)


def term_in(reply: str) -> Term | None:
    """A short phrase of words, or None for any other reply."""
    answer = reply.rpartition("</think>")[2].strip().strip("\"'`*“”.! ")
    answer = re.sub(r"^the\s+", "", answer, flags=re.IGNORECASE)
    is_phrase = re.fullmatch(r"[^\W_]+(?:(?:[ '’/-]|, )[^\W_]+)*", answer)
    if (
        not is_phrase
        or len(answer) > _MOST_LETTERS
        or len(answer.split()) > _MOST_WORDS
        or answer.casefold() == "unknown"
    ):
        return None
    return parse_term(answer[0].lower() + answer[1:] if answer[1:].islower() else answer, OWN)


def _contact_sheet(crops: Sequence[Image.Image]) -> str:
    """One picture, since many servers take no more."""
    sheet = Image.new("RGB", (_SIDE * min(3, len(crops)), _SIDE * -(-len(crops) // 3)), "white")
    for place, picture in enumerate(crops):
        sheet.paste(picture.resize((_SIDE - 4, _SIDE - 4)), (_SIDE * (place % 3) + 2, _SIDE * (place // 3) + 2))
    sheet.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


@dataclass(frozen=True)
class Vlm:
    """`address` is the API's base, such as http://localhost:11434/v1."""

    address: str
    model: str

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]+(/\S*)?$", self.address) or not self.model:
            raise RatherthanError(
                "Give --vlm an address such as http://localhost:11434/v1, and --vlm-model a name there."
            )

    @property
    def host(self) -> str:
        """The address without any password or key that it holds."""
        return urlsplit(self.address).netloc.rpartition("@")[2]

    def _reply(self, client: httpx.Client, question: str, picture: str) -> str:
        content = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": picture}}]
        request = {
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
            "temperature": 0,
            "max_tokens": 256,
        }
        base = httpx.URL(self.address)
        url = base.copy_with(path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        body, deadline = b"", time.monotonic() + SECONDS
        with client.stream("POST", url, json=request) as response:
            if response.status_code != 200:
                raise ValueError(f"status {response.status_code}")
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _MOST_BYTES or time.monotonic() > deadline:
                    raise ValueError("a reply that does not end")
        try:
            text = json.loads(body)["choices"][0]["message"]["content"]
        except (LookupError, TypeError, ValueError, RecursionError):
            raise ValueError("a reply that is no chat completion") from None
        return text if isinstance(text, str) else ""

    def name_concepts(self, store: OpenGallery, wanted: dict[Basis, list[int]]) -> None:
        """Each name is stored as it comes. A concept whose reply is no name keeps the one that it has."""
        concepts, unnamed = [(basis, id) for basis, ids in wanted.items() for id in ids], 0
        note(f"Sending up to {_EXAMPLES} crops for each of {len(concepts)} concepts to {self.host}.")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        # httpx follows no redirect, so the crops and the key go to that address alone.
        with httpx.Client(timeout=SECONDS, headers={"Authorization": f"Bearer {key}"} if key else {}) as client:
            for done, (basis, id) in enumerate(track(concepts, "Asking for names")):
                crops = [crop(store, example) for example in find_examples(basis, [id], _EXAMPLES)[0]]
                where = "Each white outline marks" if basis.kind == "parts" else "The middle of each shows"
                try:
                    term = (
                        term_in(self._reply(client, _QUESTION.format(where=where), _contact_sheet(crops)))
                        if crops
                        else None
                    )
                except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                    cause = str(error) if type(error) is ValueError else type(error).__name__
                    raise RatherthanError(
                        f"The model at {self.host} failed ({cause}) after {done} of {len(concepts)} concepts, "
                        f"whose names are stored. Check --vlm, --vlm-model and {KEY_VARIABLE}."
                    ) from None
                if term is None:
                    unnamed += 1
                    continue
                store.check_current()
                stored = basis.key(id)
                store.names.set_automatic(
                    {stored: named(term, None, _CONFIDENCE)}, {stored: Description(term, _CONFIDENCE)}
                )
        if unnamed:
            note(f"For {unnamed} concepts the reply was no short name, so they keep the names that they had.")
