"""Works out from the arguments of `Trace.export` what is to be written."""

from __future__ import annotations

from ._errors import UsageError

EXTENSIONS = {
    "chrome": (".json", ".json.gz"),
    "perfetto": (".pftrace", ".pftrace.gz", ".perfetto-trace"),
    "pprof": (".pprof", ".pb.gz"),
    "folded": (".folded", ".folded.gz"),
    "parquet": (".parquet",),
    "html": (".html", ".htm"),
}


def target(
    path: str, to: str | None, view: str | None, table: str | None, weight: str | None
) -> tuple[str, str]:
    """The kind of output, and its weight or the name of its view or table."""
    if to is None:
        to = next((it for it, ends in EXTENSIONS.items() if path.lower().endswith(ends)), None)
    if to not in EXTENSIONS:
        unnamed = f"the name {path!r} does not say the format"
        problem = unnamed if to is None else f"{to!r} is not one of them"
        hint = "; for OTLP, call send()" if to == "otlp" else ""
        raise UsageError(f"`to` is one of {', '.join(EXTENSIONS)}, and {problem}{hint}")
    if weight is not None and to not in ("pprof", "folded"):
        raise UsageError("`weight` goes with pprof and folded")
    if to != "parquet":
        if view is not None or table is not None:
            raise UsageError("`view` and `table` go with parquet")
        return to, weight or "gpu"
    if view is not None and table is None:
        return "view", view
    if table is not None and view is None:
        return "table", table
    raise UsageError("a Parquet file holds either a `view` or a `table`; save() writes a dataset")
