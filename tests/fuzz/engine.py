"""A seeded mutation fuzzer. Input that a parser accepts becomes a start for further mutation."""

import random
import time
from typing import NamedTuple

from ringleader.errors import RingleaderError

_CORPUS_SIZE = 256
_MAX_LENGTH = 4096
# Lengths and counts at their edges, as varints, as little-endian words and as text.
_EDGES = [
    b"\0",
    b"\x7f",
    b"\xff" * 4,
    b"\xff" * 8 + b"\x7f",
    b"\xff" * 9 + b"\x01",
    b"\x80\x80\x04",
]
_EDGES += [b"9" * 19, b"65536", b"-", b"[", b"]", b",", b":", b"*", "²٣".encode(), b"\n"]


class Tally(NamedTuple):
    accepted: int
    slowest_seconds: float


def fuzz(target, count, seed=0):
    """Raise if a parser fails other than by refusing its input."""
    rng, corpus = random.Random(seed), list(target.seeds)
    accepted, slowest = 0, 0.0
    for _ in range(count):
        data = rng.choice(corpus if rng.random() < 0.7 else target.seeds)
        for _ in range(rng.choice([1, 1, 2, 4])):
            data = _mutate(data, rng, corpus)[:_MAX_LENGTH]
        began = time.perf_counter()
        try:
            target.parse(data)
        except RingleaderError:
            continue
        except Exception as crash:
            raise AssertionError(f"{type(crash).__name__} from {data!r}") from crash
        finally:
            slowest = max(slowest, time.perf_counter() - began)
        accepted += 1
        corpus.append(data)
        if len(corpus) > _CORPUS_SIZE:
            del corpus[rng.randrange(len(corpus))]
    return Tally(accepted, slowest)


def _mutate(data, rng, corpus):
    start = rng.randint(0, len(data))
    end = start + rng.choice([0, 1, 1, 4])
    match rng.randrange(6):
        case 0:
            middle = rng.randbytes(end - start)
        case 1:
            middle = rng.choice(_EDGES)
        case 2:
            middle = data[start:end] * rng.choice([0, 2, 70])
        case 3:
            middle = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start:end])
        case 4:
            middle = bytes((byte + rng.choice([-1, 1])) % 256 for byte in data[start:end])
        case _:
            middle = (other := rng.choice(corpus))[rng.randint(0, len(other)) :][:16]
    return data[:start] + middle + data[end:]
