"""The comparison of two runs."""

from __future__ import annotations

import html
import math
from collections.abc import Sized
from typing import TYPE_CHECKING, NamedTuple

from . import _native, _notebook, _trace
from ._errors import UsageError
from ._filters import Filters, Path
from ._table import Table
from ._trace import Trace

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Ruling(NamedTuple):
    """The result of `Diff.judge`. It is truthy only if the new run passed."""

    outcome: str
    """One of "passed", "regressed" and, if the runs cannot show either, "undecided"."""
    reasons: list[str]
    """The reasons for the outcome, as sentences."""
    warnings: list[str]
    """Problems that did not affect the outcome."""

    def __bool__(self) -> bool:
        return self.outcome == "passed"


class _Title(NamedTuple):
    """What the title of a comparison's page is made of."""

    runs: list[tuple[str, list[tuple[str, str]]]]
    """The name and the filters of each run."""
    ranks: tuple[int, int] | None


class Diff(Table):
    """What changed between two runs: a table with a row for each kernel, range, line and total.

    Printing it gives the text of `cuscope diff`, which shows only changes that exceed the noise.
    """

    def __init__(self, compared: _native.Diff, title: _Title | None = None) -> None:
        super().__init__("diff", compared.rows())
        self._compared = compared
        self._title = title or _Title([("base", []), ("new", [])], None)
        headline, step_headline = compared.headlines()
        self.headline: str = headline
        """The change in GPU time, in a sentence."""
        self.step_headline: str | None = step_headline
        """The change in step time, if steps can be compared."""

    def judge(
        self, *, max_regression: float | None = None, max_step_regression: float | None = None
    ) -> Ruling:
        """Check the new run for a regression, as a test in CI would.

        max_regression: the most that GPU time may grow beyond the noise, in percent
        max_step_regression: the same limit for step time

        Give one limit or both.
        """
        limits = [max_regression, max_step_regression]
        given = [limit for limit in limits if limit is not None]
        if not given or not all(0 <= limit < math.inf for limit in given):
            raise UsageError("give `max_regression` or `max_step_regression`, 0 percent or more")
        return Ruling(*self._compared.judge(*(None if it is None else it / 100 for it in limits)))

    def to_html(self) -> str:
        """The comparison as a self-contained HTML page, with a differential flame graph."""
        return self._compared.page(*self._title)

    def __repr__(self) -> str:
        return self._compared.text()

    def _repr_html_(self) -> str:
        return _notebook.plain(f"<pre>{html.escape(repr(self))}</pre>")


def diff(
    base: Trace | Path,
    new: Trace | Path | None = None,
    *,
    ranks: tuple[int, int] | None = None,
    whole: bool = False,
    **filters: Unpack[Filters],
) -> Diff:
    """Show what got slower or faster from `base` to `new`, which are traces or their paths.

    ranks: such as `(0, 3)`, to compare rank 0 of `base` with rank 3 of `new`. If `new` is left out,
        both ranks are from `base`.
    whole: compare the totals of the whole runs, instead of comparing per step
    filters: applied to both traces; see `Filters`
    """
    if new is None and ranks is None:
        raise UsageError("give a `new` trace to compare with, or two `ranks`")
    if ranks is not None and (
        not isinstance(ranks, Sized) or len(ranks) != 2 or filters.get("rank") is not None
    ):
        raise UsageError("`ranks` is two numbers, and does not go with `rank`")
    given = [base] if new is None else [base, new]
    traces = [(it if isinstance(it, Trace) else _trace.open(it)).select(**filters) for it in given]
    runs = [(trace._store.title, trace._pairs({})) for trace in (traces[0], traces[-1])]
    title = _Title(runs, None if ranks is None else (ranks[0], ranks[1]))
    if ranks is not None:
        traces = [traces[0].select(rank=ranks[0]), traces[-1].select(rank=ranks[1])]
    first, second = ((trace._store.source, trace._pairs({})) for trace in traces)
    with traces[0]._store.reading() as progress, traces[1]._store.reading():
        return Diff(_native.compare(first, second, whole, progress), title)
