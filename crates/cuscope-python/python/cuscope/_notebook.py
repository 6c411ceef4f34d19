"""What a notebook needs: the text of its cells, and HTML that is safe in its page."""

from __future__ import annotations

import html
import linecache
import re
import sys
from typing import Any

PAGE_HEIGHT_PX = 720


def shell() -> Any:
    """The running IPython shell, or None. This never imports IPython."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


def has_kernel() -> bool:
    return hasattr(shell(), "kernel")


def cell_number(path: str) -> int | None:
    """The number of the cell whose code has this file name."""
    describe = getattr(getattr(shell(), "compile", None), "format_code_name", None)
    label = describe(path) if describe else None
    found = re.match(r"In ?\[(\d+)\]|<ipython-input-(\d+)-", label[1] if label else path)
    return int(found[1] or found[2]) if found else None


def snippets() -> list[tuple[str, str, list[str]]]:
    """The path, display name and lines of all source code that is only in memory, as cells are."""

    def encodable(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    found = []
    for path, entry in linecache.cache.copy().items():
        # The second item is a file's time of change.
        if isinstance(path, str) and len(entry) == 4 and entry[1] is None:
            number = cell_number(path)
            name = path if number is None else f"In[{number}]"
            found.append((encodable(path), encodable(name), [encodable(it) for it in entry[2]]))
    return found


def framed(page: str) -> str:
    """Put a page in an iframe, so that its styles and scripts cannot affect the notebook."""
    # Without this, its links to its own sections would load the notebook into the frame.
    page = page.replace("<title>", '<base href="about:srcdoc"><title>', 1)
    style = f"width:100%;height:{PAGE_HEIGHT_PX}px;border:0;resize:vertical"
    attributes = f'title="cuscope" sandbox="allow-scripts" style="{style}"'
    return f'<div><iframe {attributes} srcdoc="{html.escape(page)}"></iframe></div>'


def plain(markup: str) -> str:
    """Wrap `markup`, so that a notebook does not take `$` for the start of a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'
