"""The files that describe a cluster: binary proto, text proto, proto JSON and TF_CONFIG.

The format is told from the content, since people name files as they please.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ringleader.cluster.config import spelling, tf_config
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
        yield data


def read_text(path: str) -> str:
    """Return what a small text file holds, however it was saved."""
    with reading(path) as data:
        text = _as_text(data) if len(data) <= MAX_BYTES else None
        if text is None:
            raise InvalidArgumentError(f"not a text file of up to {MAX_BYTES >> 20} MiB")
        return "\n".join(text.splitlines())


def parse(data: bytes) -> ServerDef:
    """Read a definition in any of the formats."""
    if len(data) > MAX_BYTES:
        raise InvalidArgumentError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    text = _as_text(data)
    try:
        if text is None:
            return ServerDef.FromString(data)
        if not text.strip():
            raise InvalidArgumentError("it is empty")
        if text.lstrip()[0] in "{[":
            return _from_json(load_json(text))
        respelt = spelling.respell_text(text, ServerDef.DESCRIPTOR)
        return text_format.Parse(respelt, ServerDef(), allow_unknown_field=True)
    except DecodeError:
        raise InvalidArgumentError("not a ServerDef in binary, text or JSON form") from None
    except text_format.ParseError as error:
        # The message quotes the whole line, which may be the whole file.
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)
        field = spelling.field_before(respelt, error.GetLine() or 1, error.GetColumn() or 1)
        raise InvalidArgumentError(f"line {error.GetLine()}: {field}{_line(reason)}") from None
    except json_format.ParseError as error:
        raise InvalidArgumentError(_line(str(error))) from None
    except RecursionError:
        raise InvalidArgumentError("nested too deeply") from None


def parse_cluster(data: bytes) -> ClusterSpec:
    """Read the cluster from a definition, or from a JSON object of jobs and their addresses."""
    text = _as_text(data) if len(data) <= MAX_BYTES else None
    if text and text.lstrip().startswith("{"):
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
    return json_format.ParseDict(spelling.respell_json(document, ServerDef.DESCRIPTOR), ServerDef())


def _as_text(data: bytes) -> str | None:
    """Decode as UTF-8, 16 or 32, or as the legacy encoding of a comment. None means binary."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = text.removesuffix("\x1a")
    if re.search(r"[\x00-\x08\x0e-\x1f]", text):
        return None
    return re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"{quoted(key)} appears twice")
        document[key] = value
    return document


def _line(message: str) -> str:
    return printable(" ".join(message.split()))[:300]
