"""The discrete Fourier transform of one long vector that is split over the ranks.

The four-step algorithm lays the vector out as a matrix, row after row, and splits that by columns.
It transforms each column and multiplies by twiddle factors. It then transforms each row, which
leaves the spectrum column after column. A length with no two large factors takes Bluestein's
algorithm: a convolution with a chirp, by four-step transforms of a longer length that has them.

Each array here may be as large as a shard, so a name is reused or deleted as soon as it can be.
"""

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, DType
from ringleader.core.ops import rules
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import (
    along,
    even,
    overlap,
    rebalanced,
    resplit,
    spans,
)

Map: TypeAlias = Callable[[Array], Array]
Chirp: TypeAlias = Callable[[slice, Array], Array]

# Rows travel in up to this many rounds, so that there is never a second copy of the matrix.
_ROUNDS = 32
# The chirp's spectrum is made in this many parts, each of which takes a pass over the whole chirp.
_PASSES = 4
# Columns are transformed about this many elements at a time, which stay in the cache.
_STRIP = 1 << 15


def dft(ranks: Ranks, x: Array, n: int, length: int, dtype: DType, finished: Map) -> Array:
    """Return an even share of the first `length` frequencies of `x`, padded to `n` points.

    `finished` gets them a block at a time, and returns them in `dtype`.
    """
    wide = rules.with_imaginary_part(dtype)
    height = max(i for i in range(1, math.isqrt(n) + 1) if n % i == 0)
    # With few long rows, one of them and NumPy's working memory for it would be more than a shard.
    if height >= _ROUNDS * ranks.size or n // height <= _STRIP // 4:
        matrix = _Matrix(ranks, height, n // height, wide)
        x = matrix.own_columns(x)
        x = matrix.column_spectra(lambda strip: x[strip])
        x = _spectrum(matrix, x, length, dtype, finished)
    else:
        least = sum(ranks.lengths(len(x))) + length
        width = _smooth(math.isqrt(least))
        matrix = _Matrix(ranks, _smooth(least // width + 2), width, wide)
        x, chirp = matrix.own_columns(x), _chirp(matrix, n)
        x = matrix.column_spectra(lambda strip: x[strip] * chirp(strip, np.arange(x.shape[1])))
        x = _convolved(matrix, x, chirp, length, dtype, finished)
    start = sum(even(len(x), ranks.size)[: ranks.rank])
    x = resplit(ranks, x, 1, 0)
    return rebalanced(ranks, x.reshape(-1)[: max(0, length - start * x.shape[1])], 0)


class _Matrix:
    """A matrix that is split by columns. A rank keeps the transpose of its own, for the cache."""

    def __init__(self, ranks: Ranks, height: int, width: int, dtype: DType) -> None:
        self.ranks, self.height, self.width, self.dtype = ranks, height, width, dtype
        own = spans(even(width, ranks.size))[ranks.rank]
        self.columns = np.arange(own.start, own.stop)[:, None]
        self._roots = _roots(height * width, dtype)

    def own_columns(self, x: Array) -> Array:
        """Lay out a split vector in as many rows as it needs, and return this rank's columns."""
        ranks, width = self.ranks, self.width
        total = sum(ranks.lengths(len(x)))
        rows = spans([n * width for n in even(-(-total // width), ranks.size)])
        x = rebalanced(ranks, x, 0, [len(overlap(span, range(total))) for span in rows])
        if missing := len(rows[ranks.rank]) - len(x):
            x = np.concatenate([x, np.zeros(missing, x.dtype)])
        return resplit(ranks, x.reshape(-1, width), 0, 1).T

    def strips(self) -> list[slice]:
        """Cut this rank's columns into strips."""
        step = _STRIP // self.height + 1
        return [slice(i, i + step) for i in range(0, len(self.columns), step)]

    def twiddles(self, strip: slice, rows: Array | None = None) -> Array:
        """Return the twiddle factors of a strip, or of some of its rows."""
        return self._roots(self.columns[strip] * (np.arange(self.height) if rows is None else rows))

    def column_spectra(self, source: Callable[[slice], Array], rows: Array | None = None) -> Array:
        """Transform the strips that `source` gives, twiddle them, and keep all or some rows."""
        spectra = np.empty(
            (len(self.columns), self.height if rows is None else len(rows)), self.dtype
        )
        for strip in self.strips():
            whole = np.fft.fft(source(strip).astype(self.dtype, order="C"), self.height)
            kept = whole if rows is None else whole[:, rows]
            np.multiply(kept, self.twiddles(strip, rows), spectra[strip])
        return spectra

    def rounds(self) -> list[tuple[Array, list[int], slice]]:
        """For each round: its rows, how many each rank takes, and their place in a rank's share."""
        shares = spans(even(self.height, self.ranks.size))
        step = max(-(-len(shares[0]) // _ROUNDS), _STRIP // 4 // self.width)
        rounds = []
        for start in range(0, len(shares[0]), step):
            place = slice(start, start + step)
            taken = [share[place] for share in shares]
            rows = np.array([*itertools.chain(*taken)])
            rounds.append((rows, [*map(len, taken)], place))
        return rounds

    def row_spectra(self, block: Array, lengths: list[int]) -> Array:
        """Give each rank some whole rows of a block, and transform them. They stay transposed."""
        block = resplit(self.ranks, block, 0, 1, lengths)
        return np.fft.fft(block, axis=0, out=block)


def _spectrum(matrix: _Matrix, x: Array, length: int, dtype: DType, finished: Map) -> Array:
    """Finish the transform of column spectra. The result is a matrix that is split by columns."""
    own = even(matrix.height, matrix.ranks.size)[matrix.ranks.rank]
    y = np.empty((-(-length // matrix.height), own), dtype)
    for rows, lengths, place in matrix.rounds():
        y[:, place] = finished(matrix.row_spectra(x[:, rows], lengths)[: len(y)])
    return y


def _convolved(
    matrix: _Matrix, x: Array, chirp: Chirp, length: int, dtype: DType, finished: Map
) -> Array:
    """Like `_spectrum`, but by Bluestein's convolution, which overwrites `x`."""
    wanted = np.arange(-(-length // matrix.width))
    # The convolution is cyclic, so the rows past the wanted ones stand for negative indices.
    signed = np.concatenate([wanted, np.arange(len(wanted) - matrix.height, 0)])
    rounds = matrix.rounds()
    for part in filter(None, (rounds[i::_PASSES] for i in range(_PASSES))):
        kept = np.concatenate([rows for rows, _, _ in part])
        spectra = matrix.column_spectra(lambda strip: chirp(strip, signed).conj(), kept)
        for (rows, lengths, _), span in zip(part, spans([len(r[0]) for r in part]), strict=True):
            block = matrix.row_spectra(x[:, rows], lengths)
            block *= matrix.row_spectra(along(spectra, 1, span), lengths)
            x[:, rows] = resplit(matrix.ranks, np.fft.ifft(block, axis=0, out=block), 1, 0)
        del spectra
    y = np.empty((len(wanted), len(x)), dtype)
    for strip in matrix.strips():
        signal = np.fft.ifft(x[strip] * matrix.twiddles(strip).conj())[:, : len(wanted)]
        y[:, strip] = finished(signal * chirp(strip, wanted)).T
    return y


def _chirp(matrix: _Matrix, n: int) -> Chirp:
    """Return a function that gives exp(-pi i j^2 / n) for the indices j in some rows of a strip."""
    roots = _roots(2 * n, matrix.dtype)
    # Python's integers hold squares that 64 bits would not.
    squares = np.array([(i * matrix.width) ** 2 % (2 * n) for i in range(matrix.height + 1)])

    def chirp(strip: slice, rows: Array) -> Array:
        columns = matrix.columns[strip]
        return roots(
            (squares.take(np.abs(rows)) + (2 * matrix.width * rows + columns) * columns) % (2 * n)
        )

    return chirp


def _roots(n: int, dtype: DType) -> Map:
    """Return a function that gives exp(-2 pi i k / n) for integers k from 0 to n.

    It multiplies entries of two small tables, which is quicker than `exp`, and nearly as exact.
    """
    bits = n.bit_length() // 2
    turn = -2j * np.arccos(np.longdouble(-1)) / n
    fine = np.exp(turn * np.arange(1 << bits)).astype(dtype)
    coarse = np.exp(turn * np.arange(0, n, 1 << bits)).astype(dtype)
    return lambda k: coarse.take(k >> bits) * fine.take(k & (len(fine) - 1))


def _smooth(least: int) -> int:
    """Return the next length with no prime factor above 5, which NumPy transforms fastest."""
    return next(n for n in range(least, 2 * least + 1) if pow(30, n.bit_length(), n) == 0)
