"""RaggedTensor: rows of different lengths."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ringleader.client.dispatch.scopes import scope
from ringleader.client.tensors.tensor import Tensor, apply, asarray, read_only, tensor_of
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import ragged as ops
from ringleader.core.ops import statistics


class RaggedTensor:
    """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. Gradients flow through the values."""

    def __init__(self, values: Any, row_splits: Any) -> None:
        self._values = tensor_of(values) if isinstance(values, Tensor) else asarray(values)
        spec = self._values._value.spec
        if not isinstance(row_splits, Tensor) and spec.ndim and spec.known:
            # Splits that are at hand are checked now, not when the op runs.
            given = tensor_of(row_splits)._value
            ops.row_splits.infer([given.spec, spec], {})
            ops.row_splits.kernel(given.array, range(spec.shape[0]))
        self._row_splits = apply(ops.row_splits, row_splits, self._values, device=self.device)

    @classmethod
    def from_rows(
        cls, rows: Iterable[Any], *, dtype: Any = None, device: Any = None
    ) -> RaggedTensor:
        """Make one of lists or arrays."""
        rows = list(rows)
        values = asarray(list(itertools.chain(*rows)), dtype=dtype, device=device)
        return cls(values, [0, *itertools.accumulate(map(len, rows))])

    @property
    def values(self) -> Tensor:
        """All the rows, joined. A write into it changes them."""
        return self._values

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts, and then where the last ends. It is read-only."""
        return read_only(self._row_splits)

    @property
    def dtype(self) -> DType:
        """The values' dtype."""
        return self._values.dtype

    @property
    def device(self) -> str:
        """The values' device."""
        return self._values.device

    def row_lengths(self) -> Tensor:
        """Return each row's length."""
        return self._row_splits[1:] - self._row_splits[:-1]

    def row_sums(self) -> Tensor:
        """Return each row's sum, which is 0 for an empty one."""
        return apply(ops.row_sums, self._values, self._row_splits)

    def with_values(self, values: Any) -> RaggedTensor:
        """Return the same rows with as many other values."""
        values = values if isinstance(values, Tensor) else asarray(values, device=self.device)
        old, new = (x._described.spec.shape[:1] for x in (self._values, values))
        if old != new and (None,) not in (old, new):
            raise InvalidArgumentError(f"the rows have {old[0]} values, not shape {values.shape}")
        return RaggedTensor(values, self._row_splits.to_device(values.device))

    def to_device(self, device: Any) -> RaggedTensor:
        """Return the rows on another device."""
        moved: RaggedTensor = self._map_tensors(lambda part: part.to_device(device))
        return moved

    def numpy(self, timeout: float | None = None) -> list[Array]:
        """Wait, and return an array for each row."""
        values, splits = self._values.numpy(timeout), self._row_splits.numpy(timeout)
        return [values[start:end] for start, end in itertools.pairwise(splits)]

    def __repr__(self) -> str:
        values, (splits,) = self._values._value.spec, self._row_splits._value.spec.shape
        return (
            f"<RaggedTensor of {values} in {splits - 1 if splits else '?'} rows on {self.device}>"
        )

    def _map_tensors(self, function: Callable[[Tensor], Any]) -> Any:
        """As a nest, it has two leaves. Row splits have no gradient, so a gradient keeps them."""
        values, splits = function(self._values), function(self._row_splits)
        if values is None:
            return None
        mapped = RaggedTensor.__new__(RaggedTensor)
        mapped._values, mapped._row_splits = values, self._row_splits if splits is None else splits
        return mapped


def gather(parts: Sequence[Any], all_gather: Callable[[Any], list[Tensor]]) -> list[RaggedTensor]:
    """Give each part's device all the rows."""
    if not all(isinstance(part, RaggedTensor) for part in parts):
        raise InvalidTypeError("all_gather takes ragged tensors or plain ones, not both")
    with scope.changed(device=None):
        values = all_gather([part.values for part in parts])
        lengths = all_gather([part.row_lengths() for part in parts])
        splits = [
            apply(statistics.cumulative_sum, each, axis=0, dtype=None, include_initial=True)
            for each in lengths
        ]
    return [*map(RaggedTensor, values, splits)]
