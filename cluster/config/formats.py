"""The files that describe a cluster: binary proto, text proto, proto JSON and TF_CONFIG.

The format is told from the content, since people name files as they please.
"""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ringleader.cluster.config import field_names, tf_config
from ringleader.cluster.config.spec import ClusterSpec, blame, decode_spec
from ringleader.core.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from ringleader.core.text import printable, quoted
from ringleader.proto.server_def_pb2 import ServerDef

MAX_BYTES = 4 << 20


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Give a file's bytes, and put its name in front of any error from the block."""
    with blame(printable(os.fspath(path))):
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            raise NotFoundError("no such file") from None
        except PermissionError:
            raise PermissionDeniedError("permission denied") from None
        except OSError as error:
            raise InvalidArgumentError(f"cannot read it: {error.strerror}") from None
        _check_size(data)
        yield data


def decode(data: bytes) -> str:
    """Return the text of a file in UTF-8, 16 or 32. An error shows none of its content."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        problem = f"not {error.encoding.upper()} text at byte {error.start}"
        raise InvalidArgumentError(f"{problem}: save it as UTF-8") from None


def read_text(path: str) -> str:
    """Return what a small text file holds, with Unix line endings."""
    with reading(path) as data:
        return "\n".join(decode(data).splitlines())


def parse(data: bytes) -> ServerDef:
    """Read a definition in any of the formats."""
    _check_size(data)
    try:
        if _is_binary(data):
            return ServerDef.FromString(data)
        if not (text := decode(data)).strip():
            raise InvalidArgumentError("it is empty")
        return _from_json(load_json(text)) if text.lstrip()[0] in "{[" else _from_text_proto(text)
    except DecodeError:
        raise InvalidArgumentError("not a ServerDef in binary, text or JSON form") from None
    except json_format.ParseError as error:
        raise InvalidArgumentError(_line(str(error))) from None
    except RecursionError:
        raise InvalidArgumentError("nested too deeply") from None


def parse_cluster(data: bytes) -> ClusterSpec:
    """Read the cluster from a definition, or from a JSON object of jobs and their addresses."""
    if not _is_binary(data) and (text := decode(data)).lstrip().startswith("{"):
        document = load_json(text)
        if not any(key.lower().endswith("cluster") for key in document):
            return ClusterSpec(document)
    return decode_spec(parse(data).cluster)


def load_json(text: str) -> dict[str, Any]:
    """Read a JSON object, refusing a repeated key rather than losing its first value."""
    try:
        document = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"not valid JSON: {_line(str(error))}") from None
    if not isinstance(document, dict):
        raise InvalidArgumentError(f"expected a JSON object, not {quoted(document)}")
    return document


def _from_json(document: dict[str, Any]) -> ServerDef:
    if tf_config.resembles(document):
        return tf_config.parse(document)
    return json_format.ParseDict(_known_json(document, ServerDef.DESCRIPTOR), ServerDef())


def _known_json(value: Any, schema: Any, where: str = "") -> Any:
    """Return proto JSON with only the fields of `schema`, a message descriptor."""
    if isinstance(value, list):
        return [_known_json(item, schema, where) for item in value]
    if not isinstance(value, dict) or schema is None or schema.GetOptions().map_entry:
        return value
    fields = field_names.known_fields(value, schema.fields_by_name, where)
    if fields.get("task_index", 0) is None:
        # A template left it unfilled. Read as the default, it would start a second task 0.
        raise InvalidArgumentError("task_index: expected a number, not null")
    return {
        field: _known_json(item, schema.fields_by_name[field].message_type, f"{where}{field}: ")
        for field, item in fields.items()
    }


def _from_text_proto(text: str) -> ServerDef:
    """Correct the letter case of field names among protobuf's tokens, and have it parse them."""
    tokens, lines = [], []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        tokenizer = text_format.Tokenizer([line])
        while not tokenizer.AtEnd():
            tokens.append(tokenizer.token)
            lines.append(number)
            tokenizer.NextToken()
    # The message types of the open braces, and of the latest field. None is one to pass over.
    stack: list[Any] = [ServerDef.DESCRIPTOR]
    inner, field, fields = None, "", []
    for index, (token, following) in enumerate(itertools.zip_longest(tokens, tokens[1:])):
        if token in ("{", "<"):
            stack.append(inner)
        elif token in ("}", ">") and len(stack) > 1:
            inner = stack.pop()
        elif following in (":", "{", "<", "[") and token[0].isalpha():
            known = stack[-1].fields_by_name if stack[-1] else {}
            field = field_names.match(token, known, f"line {lines[index]}: ") or token
            tokens[index], inner = field, known[field].message_type if field in known else None
        fields.append(field and f"{field}: ")
    try:
        # With one token to a line, an error's line is the number of its token.
        return text_format.Parse("\n".join(tokens), ServerDef(), allow_unknown_field=True)
    except text_format.ParseError as error:
        index = min(error.GetLine() or len(tokens), len(tokens)) - 1
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        raise InvalidArgumentError(_line(f"line {lines[index]}: {fields[index]}{reason}")) from None


def _is_binary(data: bytes) -> bool:
    """A binary definition's tags are control characters, which UTF-8 text does not have."""
    return json.detect_encoding(data) == "utf-8" and bool(re.search(rb"[\0-\x08\x0e-\x19]", data))


def _check_size(data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise InvalidArgumentError(f"larger than the limit of {MAX_BYTES >> 20} MiB")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"{quoted(key)} appears twice")
        document[key] = value
    return document


def _line(message: str) -> str:
    return printable(" ".join(message.split()))[:300]
