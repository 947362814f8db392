"""Self-contained HTML from the templates. Everything that a template is given is escaped."""

import base64
import io
import re
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from ratherthan.report.charts import confusion_matrix, margin_chart
from ratherthan.report.letters import RADIUS
from ratherthan.report.overlays import TINTS
from ratherthan.report.text import count, sign, signed, told_apart

_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT = re.compile(f"{_LETTER}(?:[ _-]*{_LETTER})*")
# Commands get copied, and attributes read by scripts, so only other text is changed.
_PIECES = re.compile(r"<(pre|code|style)\b.*?</\1>|<[^>]*>|(?P<text>[^<]+)", re.DOTALL)


def data_uri(picture: Image.Image | bytes, kind: str = "jpeg") -> str:
    """A picture, or the bytes of a file of that kind ("jpeg", "png", "svg+xml"), for an `img` element."""
    if isinstance(picture, Image.Image):
        picture.save(buffer := io.BytesIO(), kind, quality=88)
        picture = buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


@cache
def environment(package: str) -> Environment:
    """The templates of that package, and the shared ones."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (package, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["data_uri"] = data_uri
    templates.filters["percent"] = lambda share, digits=0: "–" if share is None else f"{share:z.{digits}%}"
    templates.filters["counted"] = count
    templates.filters["apart"] = told_apart
    templates.filters["sign"] = sign
    templates.filters["signed"] = signed
    templates.globals.update(
        confusion_matrix=confusion_matrix, margin_chart=margin_chart, pin_radius=RADIUS, tints=TINTS
    )
    return templates


def _isolated(page: str) -> str:
    """A right-to-left name would pull the numbers and signs beside it into its own order."""

    def isolate(piece: re.Match[str]) -> str:
        return _RIGHT_TO_LEFT.sub("\u2068\\g<0>\u2069", piece["text"]) if piece["text"] else piece[0]

    return _PIECES.sub(isolate, page) if _RIGHT_TO_LEFT.search(page) else page


def render(package: str, template: str, /, **context: Any) -> str:
    # A file name that is not valid text could not be encoded.
    page = environment(package).get_template(template).render(**context)
    return (_isolated(page) if template.endswith(".html") else page).encode(errors="backslashreplace").decode()
