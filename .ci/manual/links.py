"""Checks that relative links lead to a file, and that their anchors lead to a heading."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from pages import Page

CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)")


def anchors(page: Page) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    seen: Counter[str] = Counter()
    found = set()
    for _, line in page.prose:
        if heading := re.fullmatch(r"#+ +(.*)", line):
            title = re.sub(r"\]\([^)]*\)", "", heading[1]).strip().lower()
            slug = re.sub(r"[^\w -]", "", title).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def broken_links(page: Page, known: dict[Path, set[str]]) -> Iterator[tuple[int, Path, str]]:
    """The line, the target and the fault of each. `known` has the anchors of every page."""
    for number, line in page.prose:
        for link in LINK.finditer(CODE.sub("code", line)):
            address = link[1] or link[2]
            # A URL, or the path of a Rust item, which rustdoc checks.
            if ":" in address:
                continue
            file, _, anchor = unquote(address).partition("#")
            target = (page.path.parent / file).resolve() if file else page.path
            if not target.exists():
                yield number, target, f"the link to {address} leads to no file"
            elif anchor and target in known and anchor not in known[target]:
                yield number, target, f"the link to {address} leads to no heading"
