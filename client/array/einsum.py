"""einsum, as a series of matrix products."""

import collections
import math
import re
import string
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.array import statistics
from ringleader.client.array.linalg import diagonal
from ringleader.client.array.manipulation import moveaxis, permute_dims, reshape, squeeze
from ringleader.client.array.promotion import astype
from ringleader.client.tensors.tensor import Tensor, as_tensor, known_shape
from ringleader.core.arguments import integer
from ringleader.core.dtypes import accumulator, as_dtype
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import rules
from ringleader.core.text import quoted

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class _Term(NamedTuple):
    """A tensor, and a letter for each of its axes."""

    x: Tensor
    labels: str

    def arranged(self, *groups: Iterable[str]) -> Tensor:
        order = [self.labels.index(label) for group in groups for label in group]
        return self.x if order == sorted(order) else permute_dims(self.x, order)


def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Tensor:
    """Sum products by Einstein's convention, as in `einsum("ij,jk->ik", a, b)`.

    It takes all of NumPy's notation. Whatever `optimize` is, it contracts two operands at a time,
    in an order that keeps the work small.
    """
    subscripts, arrays = _subscripts(operands)
    tensors = [*map(as_tensor, arrays)]
    inputs, output = _labels(subscripts, [x.ndim for x in tensors])
    common = rules.promote(*(x.dtype for x in tensors))
    dtype = common if dtype is None else as_dtype(dtype)
    if rules.promote(common, dtype) != dtype:
        raise InvalidTypeError(f"einsum cannot compute {common} in {dtype}")
    lengths = _lengths(inputs, tensors)
    terms = [_distinct(_Term(*pair), lengths) for pair in zip(tensors, inputs, strict=True)]
    if len(terms) == 1 and len(terms[0].labels) == len(output):
        return astype(terms[0].arranged(output), dtype, copy=False)  # A view, as in NumPy.

    terms = [_Term(astype(x, accumulator(dtype), copy=False), labels) for x, labels in terms]
    for step in _order(terms, output):
        result, *others = (terms.pop(i) for i in sorted(step, reverse=True))
        while others:
            other = others.pop()
            needed = set(output).union(*(term.labels for term in (*terms, *others)))
            result = _contract(other, result, needed, lengths)
        terms.append(result)
    return astype(_summed(terms[0], set(output)).arranged(output), dtype, copy=False)


def _subscripts(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Read either notation: a string, or a list of numbers after each operand."""
    if len(operands) < 2:
        raise InvalidArgumentError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def letter(item: Any) -> str:
        if item is not ... and not 0 <= integer(item, "a subscript") < len(_LETTERS):
            raise InvalidArgumentError(f"subscript {item} is not between 0 and {len(_LETTERS) - 1}")
        return "..." if item is ... else _LETTERS[item]

    text = ",".join("".join(map(letter, numbers)) for numbers in operands[1::2])
    if len(operands) % 2:
        return f"{text}->{''.join(map(letter, operands[-1]))}", operands[:-1:2]
    return text, operands[::2]


def _labels(subscripts: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """Return each operand's letters and the result's, with unused ones in place of each "..."."""
    left, arrow, output = subscripts.partition("->")
    inputs = left.split(",")
    if len(inputs) != len(ndims) or not all(map(_TERM.fullmatch, [*inputs, output])):
        raise InvalidArgumentError(f"{quoted(subscripts)} is not an einsum of {len(ndims)} tensors")
    spans = [ndim - len(term.replace("...", "")) for term, ndim in zip(inputs, ndims, strict=True)]
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)[: max(spans)]
    if not arrow:
        counts = collections.Counter(left)
        output = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    if spare and "..." not in output:
        raise InvalidArgumentError(f"the result of {quoted(subscripts)} has too few subscripts")
    inputs = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(inputs, spans, strict=True)]
    if [*map(len, inputs)] != [*ndims]:
        raise InvalidArgumentError(f"{quoted(subscripts)} does not fit {ndims} dimensions")
    output = output.replace("...", spare)
    if len(set(output).intersection("".join(inputs))) < len(output):
        raise InvalidArgumentError(f"the result of {quoted(subscripts)} has a stray subscript")
    return inputs, output


def _lengths(inputs: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for labels, x in zip(inputs, tensors, strict=True):
        own: dict[str, int] = {}
        for label, n in zip(labels, known_shape(x), strict=True):
            other = lengths.setdefault(label, n)
            if own.setdefault(label, n) != n or len({n, other} - {1}) > 1:
                raise InvalidArgumentError(f"a subscript of einsum has lengths {other} and {n}")
            lengths[label] = other if n == 1 else n
    return lengths


def _distinct(term: _Term, lengths: dict[str, int]) -> _Term:
    """Take the diagonal of repeated labels, and drop the axes that are only broadcast."""
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = labels.index(label), labels.rindex(label)
            x = diagonal(moveaxis(x, pair, (-2, -1)))
            labels = "".join(each for i, each in enumerate(labels) if i not in pair) + label
    if unit := [i for i, label in enumerate(labels) if x.shape[i] != lengths[label]]:
        x, labels = squeeze(x, unit), "".join(c for i, c in enumerate(labels) if i not in unit)
    return _Term(x, labels)


def _order(terms: Sequence[_Term], output: str) -> Sequence[Sequence[int]]:
    """Return which terms each step takes. Its result goes to the end of the list."""
    if len(terms) < 3:
        return [range(len(terms))]
    subscripts = f"{','.join(term.labels for term in terms)}->{output}"
    stand_ins = (np.broadcast_to(False, term.x.shape) for term in terms)
    return np.einsum_path(subscripts, *stand_ins, optimize=("greedy", sys.maxsize))[0][1:]


def _summed(term: _Term, needed: set[str]) -> _Term:
    if not (axes := [i for i, label in enumerate(term.labels) if label not in needed]):
        return term
    total = statistics.sum(term.x, axis=axes, dtype=term.x.dtype)
    return _Term(total, "".join(label for label in term.labels if label in needed))


def _contract(a: _Term, b: _Term, needed: set[str], lengths: dict[str, int]) -> _Term:
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = ([c for c in shared if (c in needed) is kept] for kept in (True, False))
    rows, columns = ([c for c in term.labels if c not in shared] for term in (a, b))
    # Dot products of vectors that would first have to be transposed are slower than broadcasting.
    is_strided = batch and not (rows or columns) and a.labels[-1] in batch
    if not inner or is_strided:
        labels = "".join([*a.labels, *columns])
        left, right = (
            term.arranged(c for c in labels if c in term.labels)[
                tuple(slice(None) if c in term.labels else None for c in labels)
            ]
            for term in (a, b)
        )
        return _summed(_Term(left * right, labels), needed)

    def stacked(term: _Term, *groups: list[str]) -> Tensor:
        sizes = [math.prod(lengths[label] for label in group) for group in groups]
        return reshape(term.arranged(batch, *groups), [*(lengths[c] for c in batch), *sizes])

    labels = "".join([*batch, *rows, *columns])
    product = stacked(a, rows, inner) @ stacked(b, inner, columns)
    return _Term(reshape(product, [lengths[label] for label in labels]), labels)
