"""The command line's filters as keywords."""

from __future__ import annotations

import builtins
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypedDict, Union, cast

from . import _native
from ._errors import UsageError

Time = Union[str, float, timedelta]
Path = Union[str, "os.PathLike[str]"]


class Filters(TypedDict, total=False):
    """The keyword arguments that select part of a trace. They match the command line's flags.

    A time is a string such as "200ms", a number of seconds or a timedelta. A pattern is a regular
    expression, or a name copied from a table. `None` turns a filter off.

    from_, until: start and end this long after the trace's first event
    last: only the last part of the trace, of this length
    step: 3, "3-5", "3-" or range(3, 6); the view "steps" shows the numbers
    step_at: a pattern; a step begins at each range, kernel, function or line that matches
    range: a pattern; only the matching ranges, their nested ranges and the work that they launch
    rank, device: a number, or a list of numbers
    kernel: a pattern; only the matching kernels, and no other GPU work
    name: a pattern; in a view of calls, ranges or operators, only the matching rows. In other views
        it is the same as `kernel`.
    line: "train.py:51", "train.py:40-60", "train.py", or a list of these; only the work and calls
        with such a line in their call stack
    function: a pattern; only the work and calls with a matching function in their call stack
    user_code: one or more regular expressions for the paths of your own code
    communication: a pattern for more kernels to count as communication
    raw_clocks: do not correct the offsets between the machines' clocks
    """

    from_: Time | None
    until: Time | None
    last: Time | None
    step: int | str | builtins.range | None
    step_at: str | None
    range: str | None
    rank: int | Iterable[int] | None
    device: int | Iterable[int] | None
    kernel: str | None
    name: str | None
    line: Path | Iterable[Path] | None
    function: str | None
    user_code: str | Iterable[str] | None
    communication: str | None
    raw_clocks: bool | None


# Each filter's values as the command line writes them.
Chosen = dict[str, list[str]]


def merge(chosen: Chosen, keywords: Mapping[str, object]) -> Chosen:
    """A copy of `chosen`, in which each of `keywords` replaces the filter of that name."""
    merged = dict(chosen)
    for keyword, value in keywords.items():
        name = "from" if keyword == "from_" else keyword
        if keyword not in Filters.__annotations__ and name != "from":
            known = ", ".join(Filters.__annotations__)
            raise UsageError(f"there is no filter `{keyword}`; there are {known}")
        merged[name] = [] if value is None else _to_arguments(name, value)
    _native.check_filters(pairs(merged))
    return merged


def pairs(chosen: Chosen) -> list[tuple[str, str]]:
    return [(name, value) for name, values in chosen.items() for value in values]


def _to_arguments(name: str, value: object) -> list[str]:
    takes_several = name in ("rank", "device", "line", "user_code")
    if not takes_several or isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        return [_to_argument(name, value)]
    values = [_to_argument(name, one) for one in value]
    if not values:
        raise UsageError(f"`{name}` is empty; for no filter, give None")
    return values


def _to_argument(name: str, value: object) -> str:
    is_time = name in ("from", "until", "last")
    if isinstance(value, timedelta) and is_time:
        return f"{value // timedelta(microseconds=1)}us"
    if type(value).__name__ == "timedelta64" and is_time:
        return f"{cast(Any, value).astype('timedelta64[ns]').astype(int)}ns"
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if is_time and math.isfinite(value):
            return f"{round(float(value) * 1e9)}ns"
        if name in ("step", "rank", "device"):
            return str(value)
    if isinstance(value, range) and name == "step" and value.step == 1 and value:
        return f"{value[0]}-{value[-1]}"
    if isinstance(value, bool) and name == "raw_clocks":
        return str(value).lower()
    if isinstance(value, (str, os.PathLike)):
        return os.fsencode(value).decode(errors="backslashreplace")
    raise UsageError(f"{value!r} is not a valid value for `{name}`; see help(cuscope.Filters)")
