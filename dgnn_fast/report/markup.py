"""The parts of a page. All text passes through `text`, which escapes it."""

from __future__ import annotations

import html
from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from dgnn_fast import __version__


def page(title: str, sections: dict[str, str], lead: str = "") -> str:
    """One file that needs no other. A section with no body is left out."""
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    body = (f"<h2>{text(name)}</h2>\n{body}" for name, body in sections.items() if body)
    return template.substitute(
        title=text(title), body="\n".join([lead, *body]), version=__version__
    )


def text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "–" if value is None else html.escape(str(value))


def notes(lines: Iterable[str], style: str = "quiet") -> str:
    return "".join(f'<p class="{style}">{text(line)}</p>' for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    lines = (line("th", header) if header else "") + "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>\n{lines}</table></div>'


def picture(png: bytes, caption: str, keys: str = "") -> str:
    image = b64encode(png).decode()
    return (
        f'<figure><img alt="{text(caption)}" src="data:image/png;base64,{image}">'
        f"<figcaption>{text(caption)}<br>{keys}</figcaption></figure>\n"
    )


def grid(figures: Iterable[str]) -> str:
    body = "".join(figures)
    return body and f'<div class="plots">{body}</div>'
