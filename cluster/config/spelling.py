"""Tells a misspelt field, which is an error, from a setting that we pass over.

TensorFlow has hundreds of settings and adds more, so an unknown name cannot simply be refused.
Nor can it simply be skipped: `task_indx: 1` would start a second task 0.
"""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted

# Real settings of TensorFlow's that look like one of ours.
_LOOKALIKES = {
    "clusterdevicefilters",
    "devicefilters",
    "collectivenccl",
    "sessioninteropthreadpool",
    "replica",
}
_FIELD = r"(?<![\w.])[A-Za-z_][\w-]{0,200}(?=\s*[:{<\[])"
_TEXT_TOKEN = re.compile(
    rf"""\#.* | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | (?P<field>{_FIELD}) | [{{}}<>]""",
    re.VERBOSE,
)


def intended(name: str, known: Iterable[str], where: str = "") -> str | None:
    """Return the known field that `name` spells in any letter case, or None if it is foreign."""
    by_letters = {_letters(field): field for field in known}
    letters = _letters(name[:200])
    if letters in by_letters or letters in _LOOKALIKES:
        return by_letters.get(letters)
    close = difflib.get_close_matches(letters, by_letters, n=1, cutoff=0.7) or [
        field for field in by_letters if len(letters) > 2 and letters in field
    ]
    if close:
        raise InvalidArgumentError(
            f"{where}unknown field {quoted(name)}; did you mean {by_letters[close[0]]!r}?"
        )
    return None


def known_fields(document: dict[str, Any], known: Iterable[str], where: str = "") -> dict[str, Any]:
    """Return the entries of a JSON object that are `known`, under their proper names."""
    fields: dict[str, Any] = {}
    for name, value in document.items():
        field = intended(name, known, where)
        if field in fields:
            raise InvalidArgumentError(f"{where}{field} appears twice")
        if field is not None:
            fields[field] = value
    return fields


def respell_json(value: Any, schema: Any, where: str = "") -> Any:
    """Return proto JSON with only the fields of `schema`, a message descriptor."""
    if isinstance(value, list):
        return [respell_json(item, schema, where) for item in value]
    if not isinstance(value, dict) or schema is None or schema.GetOptions().map_entry:
        return value
    fields = known_fields(value, schema.fields_by_name, where)
    if fields.get("task_index", 0) is None:
        # A template left it unfilled. Read as the default, it would start a second task 0.
        raise InvalidArgumentError("task_index: expected a number, not null")
    return {
        field: respell_json(item, schema.fields_by_name[field].message_type, f"{where}{field}: ")
        for field, item in fields.items()
    }


def respell_text(text: str, schema: Any) -> str:
    """Return a text proto with the fields of `schema`, a message descriptor, properly spelt."""
    # For each open brace: its message's descriptor, and that of the field last named inside it.
    # None stands for a message that we pass over.
    scopes: list[list[Any]] = [[schema, None]]

    def visit(token: re.Match[str]) -> str:
        scope, word = scopes[-1], token[0]
        if word in ("{", "<"):
            scopes.append([scope[1], None])
        elif word in ("}", ">") and len(scopes) > 1:
            scopes.pop()
        elif token["field"] and scope[0] is not None:
            fields = scope[0].fields_by_name
            line = 0 if word in fields else text.count("\n", 0, token.start()) + 1
            field = word if word in fields else intended(word, fields, f"line {line}: ")
            scope[1] = fields[field].message_type if field else None
            return field or word
        return word

    return _TEXT_TOKEN.sub(visit, text)


def field_before(text: str, line: int, column: int) -> str:
    """Name the field of a text proto that a parse error at this place is about, with a colon."""
    tokens = _TEXT_TOKEN.finditer(text.split("\n")[line - 1][:column])
    fields = [token["field"] for token in tokens if token["field"]]
    return f"{fields[-1]}: " if fields else ""


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
