"""What a trace says is worth changing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Finding(dict[str, Any]):
    """Something that wastes GPU time.

    It is a dict with the keys of `cuscope report --view findings --format json`. Each key is also
    an attribute.
    """

    kind: str
    """The kind of finding, as a key that scripts can rely on."""
    at_stake_ns: int
    """The GPU time that it wastes."""
    share: float
    """That time as a fraction of the GPUs' traced time, from 0 to 1."""
    headline: str
    """The finding in a few words."""
    evidence: str
    """What in the trace shows it."""
    next_step: str
    """What to try."""
    file: str | None
    """The file of the line to change, or a notebook's cell, such as "In[3]"."""
    line: int | None
    """That line's number."""
    function: str | None
    """The function that contains the line."""
    source: str | None
    """The text of the line."""
    rank: int | None
    """The rank that it is about."""
    call: str | None
    """The CUDA function that blocks the host, if it is about one."""
    range: str | None
    """The range that holds most of its time."""
    step_ns: int | None
    """The mean time of a steady step, without the cost of tracing."""
    predicted_step_ns: int | None
    """The predicted step time if this finding, and no other, is fixed."""
    pid: int | None
    """For a hang or a straggler, the id of the process that causes it."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        vars(self).update(fields)

    def __repr__(self) -> str:
        fields = (f"{key}={value!r}" for key, value in self.items() if value is not None)
        return f"Finding({', '.join(fields)})"


class Findings(list[Finding]):
    """A list of findings, the most costly first. It prints as in `cuscope report`."""

    def __init__(self, findings: Iterable[Finding], text: str) -> None:
        super().__init__(findings)
        self._printed = (list(self), text)

    def __repr__(self) -> str:
        findings, text = self._printed
        return text if self == findings else super().__repr__()
