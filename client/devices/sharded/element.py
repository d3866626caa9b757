"""Element: one number of a small sharded array, which is usually wanted by Python, not by an op.

A loop over `float(x[i])` would cost a collective and a round trip for each element. Instead the
array is fetched once, and the element reaches the workers only if an op needs it there.
"""

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from ringleader.client.devices.sharded import shards, table
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.operation import FOREVER
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.encoding import MAX_INLINE_BYTES
from ringleader.core.ops.indexing import Key, getitem

_fetched = weakref.WeakKeyDictionary[Value, Array]()


def is_element(x: ShardedValue, key: Key) -> bool:
    """Whether `x[key]` may be an `Element`."""
    is_small = x.spec.nbytes <= MAX_INLINE_BYTES and not scope.trace
    return is_small and len(key) == x.ndim and all(type(index) is int for index in key)


class Element(ShardedValue):
    """A replicated scalar whose `parts` are made when they are first needed."""

    def __init__(self, source: ShardedValue, key: Key) -> None:
        (self._spec,) = predict(getitem, [source], {"key": key}).outputs
        self.placement, self.device, self._dtype = source.placement, source.device, source.dtype
        self._source, self._key = source, key

    @functools.cached_property
    def parts(self) -> Sequence[Value]:  # type: ignore[override]
        """The replicas."""
        with scope.changed(device=None, policy="silent", tapes=(), trace=None):
            (element,) = table.run(self.placement, getitem, [self._source], {"key": self._key})
            return shards.placed(element).parts

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        if (whole := _fetched.get(self._source)) is None:
            whole = _fetched[self._source] = self._source.read(deadline)
        return np.array(whole[self._key], self.dtype)
