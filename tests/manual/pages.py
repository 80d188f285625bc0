"""The manual's pages, as a reader of Markdown sees them."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    file: str | None
    not_run: str | None


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    tokens, found = _tokens(page), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            comment = before.content if before and before.type == "html_block" else ""
            marks = dict(re.findall(r"<!-- (file|not run): (.+) -->", comment))
            assert marks or not comment, f"{page.name} has an unknown comment: {comment}"
            found.append(
                Block(page, token.map[0] + 1, token.info, token.content, marks.get("file"), marks.get("not run"))
            )
    return found


def text(name):
    return (ROOT / "docs" / name).read_text()


def table(name, heading, index=0):
    """The rows of cells, without the header, of a page's table whose first column has this heading."""
    tables, inside = [], False
    for token in _tokens(ROOT / "docs" / name):
        if token.type in ("table_open", "table_close"):
            inside = token.type == "table_open"
            tables += [[]] * inside
        elif token.type == "tr_open":
            tables[-1].append([])
        elif token.type == "inline" and inside:
            tables[-1][-1].append(token.content)
    return [rows[1:] for rows in tables if rows[0][0] == heading][index]


def quoted(words):
    """What stands between backticks."""
    return re.findall(r"`([^`]+)`", words)


def names(rows, column=0):
    return [name for row in rows for name in quoted(row[column])]
