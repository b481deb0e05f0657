# SPDX-License-Identifier: MIT
"""Reads the table of mutants, and applies their edits to the text of lib/."""

import re
from dataclasses import dataclass
from pathlib import Path

ROW = re.compile(r"(.+?) \| (\S+) \| (.+)((?:\n- .+\n\+(?: .+)?)+)")
EDIT = re.compile(r"\n- (.+)\n\+ ?(.*)")


class TableError(Exception):
    """A row is malformed, or no longer fits the library or the tests."""


@dataclass(frozen=True)
class Check:
    """Tests of which at least one must fail."""

    pattern: str
    policy: str

    def __str__(self) -> str:
        return f"{self.pattern}@{self.policy}"


@dataclass(frozen=True)
class Mutant:
    name: str
    file: Path
    text: str  # the whole file, with the safeguard removed
    checks: list[Check]


def read_check(word: str) -> Check:
    pattern, _, policy = word.partition("@")
    return Check(pattern, policy or "batched")


def read_row(row: str, lib: Path) -> Mutant:
    match = ROW.fullmatch(row)
    if not match:
        raise TableError(f"this row is malformed:\n{row}")
    name, ending, tests, edits = match.groups()
    files = list(lib.rglob(ending))
    if len(files) != 1:
        raise TableError(f"{name}: {len(files)} files in lib/ are called {ending}")
    text = files[0].read_text()
    for old, new in EDIT.findall(edits):
        if text.count(old) != 1:
            raise TableError(f"{name}: {ending} has this text {text.count(old)} times, not once: {old}")
        text = text.replace(old, new)
    return Mutant(name, files[0], text, [read_check(word) for word in tests.split()])


def read_table(table: Path, lib: Path) -> list[Mutant]:
    """Reports all bad rows at once, since a change to lib/ often spoils several."""
    mutants, errors = [], []
    for row in re.split(r"\n\n+", re.sub(r"(?m)^#.*\n", "", table.read_text()).strip()):
        try:
            mutants.append(read_row(row, lib))
        except TableError as error:
            errors.append(str(error))
    if errors:
        raise TableError("\n".join(errors))
    return mutants
