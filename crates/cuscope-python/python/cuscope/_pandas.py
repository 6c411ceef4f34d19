"""Copies Arrow columns into an ordinary pandas frame, which can be changed and needs no pyarrow."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy
import pandas

from . import _native

TYPES = {"int": "<i8", "float": "<f8", "category": "<i4", "bool": "?"}


def frame(rows: _native.Rows) -> pandas.DataFrame:
    columns = {name: _column(rows, index) for index, name in enumerate(rows.names())}
    return pandas.DataFrame(columns, copy=False)


def _column(rows: _native.Rows, index: int) -> Any:
    kind, is_masked, values_at, validity_at = rows.layout(index)
    count = len(rows)
    if kind == "text":
        return pandas.Series(rows.values(index, 0, count), dtype=None if count else object)
    if values_at is None:
        values = numpy.zeros(count, TYPES[kind])
    elif kind == "bool":
        values = _bits(values_at, count)
    else:
        values = _memory(values_at, TYPES[kind], count).copy()
    is_null = numpy.zeros(count, bool) if validity_at is None else ~_bits(validity_at, count)

    if is_masked:
        masked = pandas.arrays.BooleanArray if kind == "bool" else pandas.arrays.IntegerArray
        return masked(values, is_null)
    if validity_at is not None:
        values[is_null] = -1 if kind == "category" else numpy.nan
    if kind == "category":
        return pandas.Categorical.from_codes(values, rows.categories(index))
    return values


def _memory(address: int, type_: str, count: int) -> Any:
    """An array that must not outlive the rows which the address came from."""
    interface = {"version": 3, "shape": (count,), "typestr": type_, "data": (address, True)}
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def _bits(address: int, count: int) -> Any:
    packed = _memory(address, "u1", (count + 7) // 8)
    return numpy.unpackbits(packed, count=count, bitorder="little").view(bool)
