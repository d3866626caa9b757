"""Refuses other libraries' arrays that carry more than elements, such as units or labels.

No library is imported: a program that has one of its arrays has imported it already.
"""

import sys
from typing import Any, NoReturn

import numpy as np

from ringleader.core.errors import InvalidTypeError

# For each telltale attribute: what would be lost, and what to pass instead.
_ATTRIBUTES = {
    "unit": ("unit", "its numbers in one agreed unit, as with .to_value(unit)"),
    "units": ("units", "its numbers in one agreed unit, as with .m_as(unit)"),
    "mask": ("mask", "its data with the masked elements filled in"),
    "coords": ("coordinates", "its .to_numpy(), in an agreed order"),
    "index": ("labels", "its values, in an agreed order"),
    "labels": ("labels", "its values, in an agreed order"),
    "columns": ("column names", "its .to_numpy(), with the columns in an agreed order"),
}
_HARMLESS = (np.generic, np.memmap, np.matrix, np.recarray)
_PLAIN = "numpy.asarray() of it, if its elements are all that matter"


def check(value: Any) -> None:
    """Raise if an array or a number, of any type, has a meaning beyond its elements."""
    if isinstance(value, np.ma.MaskedArray):
        _refuse(value, "mask", "its .filled()")
    # The attributes of a record or a named tuple are only its fields.
    if isinstance(value, _HARMLESS) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return
    for name, (meaning, instead) in _ATTRIBUTES.items():
        if (found := getattr(value, name, None)) is not None and not callable(found):
            _refuse(value, meaning, instead)
    if isinstance(nulls := getattr(value, "null_count", 0), int) and nulls:
        _refuse(value, "missing values", "it with those filled in")
    if isinstance(value, np.ndarray) and getattr(value, "__dict__", None):
        _refuse(value, f"attribute {next(iter(vars(value)))!r}", _PLAIN)
    # DLPack promises a plain array. Without it, custom ufuncs suggest more than elements.
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        ufunc = getattr(type(value), "__array_ufunc__", None)
        if ufunc not in (None, np.ndarray.__array_ufunc__):
            _refuse(value, "own rules of arithmetic", _PLAIN)


def is_pandas(value: Any) -> bool:
    """Whether `value` is a frame, a series, an index or an array of pandas."""
    pd = sys.modules.get("pandas")
    return pd is not None and isinstance(
        value, pd.DataFrame | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    )


def check_pandas(value: Any, *, column_names: bool) -> None:
    """Raise unless a pandas object's labels are mere positions, and NumPy can hold its values.

    With `column_names`, a frame's columns may have names.
    """
    axes = getattr(value, "axes", [])
    for labels, meaning in zip(axes, ("row labels", "column names"), strict=False):
        is_allowed = column_names and meaning == "column names"
        if not is_allowed and not labels.equals(sys.modules["pandas"].RangeIndex(len(labels))):
            _refuse(value, meaning, "its .to_numpy(), in an agreed order as after .sort_index()")
    for column in [column for _, column in value.items()] if value.ndim == 2 else [value]:
        if column.dtype.name == "category":
            _refuse(value, "categories", "their codes, or its .to_numpy()")
        if getattr(column.dtype, "tz", None):
            _refuse(value, "time zone", "its times in UTC, as with .tz_convert(None)")
        if not isinstance(column.dtype, np.dtype) and np.any(column.isna()):
            _refuse(value, "missing values", "it after .fillna()")


def _refuse(value: Any, meaning: str, instead: str) -> NoReturn:
    raise InvalidTypeError(f"this {type(value).__name__} would lose its {meaning}: pass {instead}")
