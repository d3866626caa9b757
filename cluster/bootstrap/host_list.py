"""Slurm's compressed lists: hosts such as `n[009-011],b04`, and counts such as `2(x3),1`."""

import itertools
import math
import re

from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted

# A few characters can stand for more entries than would fit in memory.
MAX_ENTRIES = 65536

_ENTRY = re.compile(r"(?:[\w.-]|\[[0-9,-]+\]){1,253}", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![0-9,-]*\])")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_COUNT = re.compile(r"([1-9][0-9]{0,8})(?:\(x([1-9][0-9]{0,8})\))?")


def expand_hosts(text: str) -> list[str]:
    """Return every host name, in the order and with the zero padding that was written."""
    hosts: list[str] = []
    for entry in _COMMA_OUTSIDE_BRACKETS.split(text):
        if not _ENTRY.fullmatch(entry):
            raise InvalidArgumentError(f"expected hosts such as n[01-04],m7, not {quoted(text)}")
        choices: list[list[str]] = []
        # Splitting at brackets leaves what was inside them at the odd places.
        for place, part in enumerate(re.split(r"[\[\]]", entry)):
            choices.append(_expand_numbers(part) if place % 2 else [part])
            _check_length(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    return hosts


def expand_counts(text: str) -> list[int]:
    """Return the number of tasks on each host."""
    counts: list[int] = []
    for entry in text.split(","):
        if not (match := _COUNT.fullmatch(entry)):
            raise InvalidArgumentError(f"expected counts such as 2(x3),1, not {quoted(text)}")
        repeats = int(match[2] or 1)
        _check_length(len(counts) + repeats)
        counts += [int(match[1])] * repeats
    return counts


def _expand_numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for entry in text.split(","):
        match = _RANGE.fullmatch(entry)
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise InvalidArgumentError(f"{quoted(entry)} is not a number or a rising range")
        _check_length(len(numbers) + last - first + 1)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _check_length(length: int) -> None:
    if length > MAX_ENTRIES:
        raise InvalidArgumentError(f"the list expands past the limit of {MAX_ENTRIES} entries")
