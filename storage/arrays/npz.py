""".npz files, which are zip archives of .npy files. `zipfile` reads and writes the archive."""

# ruff: noqa: D102 (`Reader` documents its methods)
import contextlib
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, cast

from ringleader.core.dtypes import Array
from ringleader.core.errors import DataLossError, InvalidArgumentError, RingleaderError
from ringleader.core.text import printable, quoted
from ringleader.storage import progress
from ringleader.storage.arrays import formats
from ringleader.storage.arrays.slabs import Streamed
from ringleader.storage.filesystems.backend import Reader

_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# The last two fields of an entry's local header: the lengths of what comes before its data.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 0x1
# Only with deflate does `zipfile` limit how much it unpacks at once.
_COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
_MAX_KEY_BYTES = 65000
_CHUNK_BYTES = 8 << 20
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError


def is_archive(start: bytes) -> bool:
    """Tell by a file's first bytes. The length of a safetensors header may spell the same four."""
    return start.startswith(_MAGIC) and start[8:9] != b"{"


def parts(arrays: Mapping[str, Array | Streamed]) -> formats.Parts:
    """Return the buffers of an archive like `numpy.savez`'s. The arrays are not copied."""
    for key in arrays:
        if "\0" in key or len(key.encode()) > _MAX_KEY_BYTES:
            raise InvalidArgumentError(f"{quoted(key)} cannot be a name in a .npz file")
    return _archived({f"{key}.npy": formats.npy_parts(array) for key, array in arrays.items()})


def _archived(files: Mapping[str, formats.Parts]) -> formats.Parts:
    buffers = _Buffers()
    with zipfile.ZipFile(cast(IO[bytes], buffers), "w") as archive:
        for name, data in files.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
                for part in data:
                    file.write(part)
                    yield from buffers
                    buffers.clear()
    yield from buffers


class _Buffers(list[bytes | memoryview]):
    """A stream that keeps what is written to it."""

    def write(self, data: bytes | memoryview) -> int:
        self.append(data)
        return len(data)

    def flush(self) -> None:
        pass


@contextlib.contextmanager
def open_entry(reader: Reader, key: str | None) -> Iterator["EntryReader"]:
    """Open the .npy file that a key names, or the only one."""
    try:
        with zipfile.ZipFile(io.BufferedReader(_ReaderFile(reader))) as archive:
            entries = {
                entry.filename.removesuffix(".npy"): entry
                for entry in archive.infolist()
                if entry.filename.endswith(".npy")
            }
            if archive.infolist() and not entries:
                raise InvalidArgumentError("it is a zip archive with no .npy file in it")
            chosen = formats.choose(entries, key)
            with contextlib.closing(EntryReader(reader, archive, chosen)) as found:
                yield found
    except RingleaderError:
        raise
    except _DAMAGE as error:
        raise DataLossError(f"{reader.url} is damaged: {printable(str(error)[:200])}") from None


class EntryReader:
    """A `Reader` of one file in an archive, for one thread. Going back means starting again."""

    def __init__(self, whole: Reader, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self.is_compressed = entry.compress_type != zipfile.ZIP_STORED
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in _COMPRESSIONS:
            raise InvalidArgumentError(
                "it is encrypted, or compressed in a way that NumPy's is not"
            )
        self.url, self.id, self.size = whole.url, whole.id, entry.file_size
        self.advance: progress.Advance = progress.ignore
        self._whole, self._entry, self._stream = whole, entry, archive.open(entry)

    def start(self) -> int:
        """Return where in the archive its bytes begin."""
        offset = self._entry.header_offset
        lengths = _LOCAL_HEADER.unpack(formats.read_bytes(self._whole, offset, _LOCAL_HEADER.size))
        return offset + _LOCAL_HEADER.size + int(sum(lengths))

    def read_into(self, offset: int, space: memoryview, within: range | None = None) -> None:
        if space:
            self._stream.seek(offset)
        for at in range(0, len(space), _CHUNK_BYTES):
            part = space[at : at + _CHUNK_BYTES]
            if len(data := self._stream.read(len(part))) < len(part):
                raise DataLossError(f"{self.url} is cut short in {quoted(self._entry.filename)}")
            part[:] = data
            self.advance(len(part))

    def verify(self) -> None:
        """Read on to the end, where `zipfile` compares the checksum."""
        while self._stream.read(_CHUNK_BYTES):
            pass

    def close(self) -> None:
        self._stream.close()


class _ReaderFile(io.RawIOBase):
    """A `Reader` as a file."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._position = reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._reader.size}
        if origins[whence] + offset < 0:
            # `zipfile` takes an OSError to mean that the file is too short for what it sought.
            raise _BeforeStartError("an offset lies before the start")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        space = memoryview(buffer)[: max(0, self._reader.size - self._position)]
        self._reader.read_into(self._position, space)
        self._position += len(space)
        return len(space)


class _BeforeStartError(OSError, ValueError):
    pass
