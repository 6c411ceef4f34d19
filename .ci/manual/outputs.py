"""Compares the output that a page shows with the real output, and brings it up to date."""

import re
from difflib import SequenceMatcher

ELLIPSIS = "…"


def matches(shown: str, real: str) -> bool:
    """`…` stands for any text, and differences in white space are ignored."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split(ELLIPSIS))
    first, *rest = parts
    # An atomic group takes the first place where a part fits, so a mismatch is found quickly.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    return re.fullmatch(first + middle + last, " ".join(real.split())) is not None


def updated(shown: list[str], real: list[str]) -> list[str]:
    """The real lines, cut at about the places where `shown` has a line with only `…`."""
    excerpts: list[list[str]] = [[]]
    for line in shown:
        if line.strip() == ELLIPSIS:
            excerpts.append([])
        else:
            excerpts[-1].append(line)

    result: list[str] = []
    end = 0
    for index, excerpt in enumerate(excerpts):
        if index > 0:
            result.append(ELLIPSIS)
        written = [line for line in excerpt if line.strip()]
        if not written or end >= len(real):
            continue
        start = 0 if index == 0 else most_similar(written[0], real, end)
        is_last = index == len(excerpts) - 1
        end = len(real) if is_last else most_similar(written[-1], real, start) + 1
        lines = real[start:end]
        result += excerpt if matches("\n".join(excerpt), "\n".join(lines)) else lines
    return result


def most_similar(wanted: str, lines: list[str], start: int) -> int:
    """The index, from `start` on, of the first line that is most like the wanted one."""

    def similarity(index: int) -> float:
        if matches(wanted, lines[index]):
            return 1
        return SequenceMatcher(None, wanted.strip(), lines[index].strip()).ratio()

    return max(range(start, len(lines)), key=similarity)
