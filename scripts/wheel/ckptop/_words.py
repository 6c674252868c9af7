"""Spells Python values as the words of a command line, which then checks what they say.

A word has no type, so a wrong one must be refused here: "false" is true, and two paths are two
arguments.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any

from ._process import Error

# By the kind of an option: the types that it takes, and how an error words them.
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "switch": ((bool,), "True or False"),
    "text": ((str,), "a string"),
    "choice": ((str,), "a string"),
    "path": ((str, bytes, os.PathLike), "a path"),
    "integer": ((Real,), "a whole number"),
    "number": ((Real,), "a number"),
    "size": ((Real, str), 'a number of bytes, or a string such as "5GB"'),
    "scores": ((Mapping,), "a dict of names and numbers"),
}


def words(
    name: str, value: object, kind: str, *, is_list: bool = False, is_required: bool = False
) -> list[str]:
    """None means the default, and gives no word."""
    if value is None and not is_required:
        return []
    types, expected = _TYPES[kind]
    try:
        items = _items(value) if is_list and not isinstance(value, types) else [value]
        spelt = [word for item in items for word in _spell(item, types)]
    except (TypeError, ValueError, RuntimeError):
        spelt = []
    if not spelt or any("\0" in word for word in spelt):
        expected += ", or a list of one or more" if is_list else ""
        message = f"The value {value!r} of `{name}` is invalid. It must be {expected}."
        raise Error("usage", message)
    return spelt


def _items(value: Any) -> list[object]:
    # A set has no order, and a dict would give only its keys.
    if isinstance(value, (str, bytes, Set, Mapping)):
        raise TypeError
    return list(value)


def _spell(value: Any, types: tuple[type, ...]) -> list[str]:
    # A bool is an int too.
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise TypeError
    if isinstance(value, (str, bytes, os.PathLike)):
        return [os.fsdecode(value)]
    if isinstance(value, Mapping):
        return [_score(name, score) for name, score in value.items()]
    return [str(int(value) if isinstance(value, float) and value.is_integer() else value)]


def _score(name: object, score: Any) -> str:
    if not isinstance(name, str) or isinstance(score, (str, bytes, bool)):
        raise TypeError
    # float() also takes the scalars of NumPy and PyTorch.
    return f"{name}={float(score)}"


def switch(flag: str, given: list[str]) -> list[str]:
    """False has a flag too, so that it wins over a variable or the settings file."""
    return [flag if word == "True" else f"--no-{flag.removeprefix('--')}" for word in given]


def option(flag: str, given: list[str]) -> list[str]:
    """A list repeats the flag. The `=` keeps a value that begins with a dash from being a flag."""
    return [f"{flag}={word}" for word in given]


def commas(flag: str, given: list[str]) -> list[str]:
    return [f"{flag}={','.join(given)}"] if given else []
