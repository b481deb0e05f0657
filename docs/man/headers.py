# SPDX-License-Identifier: MIT
"""Reads the declarations of a public header, each with the comment above it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

COMMENT = r"/\*(?P<comment>(?:(?!\*/).)*)\*/"
DECLARATION = r"XPFO_API [^;]*;|(?:struct|enum) \w+ \{.*?\n\};|typedef [^;]*;|\#define XPFO_\w+[ (][^\n]*"
ITEM = re.compile(rf"^(?:{COMMENT}\n)?(?P<code>{DECLARATION})|^{COMMENT.replace('comment', 'note')}", re.M | re.S)


@dataclass
class Section:
    """What follows a `/* == Title == */` line. Its notes are the comments that stand alone, and hold for all of it."""

    header: str
    title: str
    notes: list[str] = field(default_factory=list)


@dataclass
class Declaration:
    """A function, type or constant."""

    name: str
    code: str
    contract: list[str]  # paragraphs
    section: Section
    is_function: bool


@dataclass
class Header:
    """A header's opening comment, in paragraphs, and what it declares."""

    name: str
    preamble: list[str]
    declarations: list[Declaration]


def paragraphs(comment: str) -> list[str]:
    """Splits a comment at its empty lines, and unwraps all but the indented paragraphs, which are examples."""
    text = re.sub(r"^ \*(?: |$|(?=\t))", "", comment, flags=re.M).removeprefix(" ").strip("\n").rstrip()
    return [part if part[0].isspace() else " ".join(part.split("\n")) for part in text.split("\n\n") if part]


def declared_name(code: str) -> str:
    """The first name that is not part of a result type."""
    match = re.match(r"(?:struct|enum|#define) (\w+)", code) or re.search(r"(xpfo_\w+)[();]", code)
    if not match:
        raise ValueError(f"no public name in: {code}")
    return match[1]


def read(path: Path) -> Header:
    """Raises ValueError for a function with no contract."""
    header = Header(path.name, [], [])
    section = Section(path.name, "")
    for item in ITEM.finditer(path.read_text(encoding="utf-8")):
        note, code = item["note"], item["code"]
        if code:
            name, is_function = declared_name(code), code.startswith("XPFO_API")
            if item["comment"]:
                code = re.sub(r"XPFO_(?:API|MUST_USE) ", "", code)
                header.declarations.append(Declaration(name, code, paragraphs(item["comment"]), section, is_function))
            elif is_function:
                raise ValueError(f"{path}: {name}() has no comment above it")
        elif title := re.fullmatch(r" == (.*) == ", note):
            section = Section(path.name, title[1])
        elif "SPDX" not in note:
            (section.notes if section.title else header.preamble).extend(paragraphs(note))
    return header
