"""Has cuscope read tables that DuckDB, polars and pyarrow have rewritten.

The argument is the cuscope program.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet

FIXTURES = Path(__file__).parent / "fixtures"
UNKNOWN = "completeness is unknown"
Rewrite = Callable[[Path, Path], object]


def cuscope(*args: object) -> str:
    command = [sys.argv[1], *map(str, args)]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def view(dataset: Path, name: str) -> list[dict[str, object]]:
    return list(json.loads(cuscope("report", dataset, "--view", name, "--format", "json")))


def by_duckdb(select: str = "*", rest: str = "ORDER BY random()", options: str = "") -> Rewrite:
    def rewrite(table: Path, file: Path) -> None:
        query = f"SELECT {select} FROM '{table}/*.parquet' {rest}"
        duckdb.sql(f"COPY ({query}) TO '{file}' (FORMAT parquet{options})")

    return rewrite


def by_pyarrow(**options: object) -> Rewrite:
    """It keeps cuscope's keys in the footer."""

    def rewrite(table: Path, file: Path) -> None:
        rows = pyarrow.parquet.read_table(table)
        assert b"cuscope.format_version" in rows.schema.metadata
        pyarrow.parquet.write_table(rows, file, **options)

    return rewrite


def retyped(table: Path, file: Path) -> None:
    """Narrow integers, large strings, reversed columns, and one more with a list."""
    rows, columns = pyarrow.parquet.read_table(table), {}
    for name in reversed(rows.column_names):
        column = rows[name]
        if column.type == pyarrow.string():
            column = column.cast(pyarrow.large_string())
        elif name in ("device", "stream", "rank", "registers"):
            column = column.cast(pyarrow.int32())
        columns[name] = column
    columns["tags"] = pyarrow.array([["a", "b"]] * len(rows), pyarrow.list_(pyarrow.string()))
    pyarrow.parquet.write_table(pyarrow.table(columns), file)


def by_polars(table: Path, file: Path) -> None:
    polars.read_parquet(table / "*.parquet").reverse().write_parquet(file)


def rewritten(source: Path, rewrite: Rewrite, pattern: str = "[!.]*") -> Path:
    """A dataset beside `source` with one file for each table that matches."""
    target = Path(tempfile.mkdtemp(dir=source.parent))
    for table in source.glob(pattern):
        (target / table.name).mkdir()
        rewrite(table, target / table.name / "compacted.parquet")
    return target


def write_rank(path: Path, rank: int) -> None:
    events = []
    for serial in range(1, 1501):
        shared = {"ph": "X", "pid": 1, "tid": 1, "args": {"correlation": serial}}
        times = {"ts": 1_700_000_000_000_000 + 100 * serial + rank, "dur": 2}
        events.append({**shared, **times, "cat": "cuda_driver", "name": "cuLaunchKernel"})
        function = {"cat": "python_function", "name": f"train.py({serial % 9 + 1}): step"}
        events.append({**shared, **times, **function, "dur": 60})
        times = {"ts": times["ts"] + 5, "dur": 1 + serial % 50}
        events.append({**shared, **times, "cat": "kernel", "name": f"kernel<{serial % 7}>"})
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))


def check_compacting(trace: Path) -> None:
    views = ["kernels", "utilization", "calls", "delays", "lines", "functions"]
    expected = [view(trace, name) for name in views]
    for rewrite in [
        by_duckdb(),
        by_duckdb(options=", COMPRESSION gzip, PARQUET_VERSION v2"),
        by_pyarrow(compression="zstd"),
        by_pyarrow(compression="lz4", data_page_version="2.0", use_dictionary=False),
        by_pyarrow(compression="brotli", row_group_size=700),
        retyped,
        by_polars,
    ]:
        dataset = rewritten(trace, rewrite)
        assert [view(dataset, name) for name in views] == expected, rewrite
        assert {row["cause"] for row in view(dataset, "losses")} == {"unverified"}
    assert UNKNOWN in cuscope("report", dataset)
    assert "Nothing was lost" not in cuscope("report", dataset, "--view", "losses")


def check_filtering(trace: Path) -> None:
    columns = "name, start_ns, duration_ns, process_id, rank"
    dataset = rewritten(trace, by_duckdb(columns, "WHERE name = 'kernel<3>'"), "kernels")
    expected = [row["total_ns"] for row in view(trace, "kernels") if row["name"] == "kernel<3>"]
    assert [row["total_ns"] for row in view(dataset, "kernels")] == expected
    assert [row["rank"] for row in view(dataset, "utilization")] == [0, 1]
    assert UNKNOWN in cuscope("report", dataset)


def check_every_column(folder: Path) -> None:
    """The fixture has every kind of record, and a timeline shows most of their fields."""
    source = Path(shutil.copytree(FIXTURES / "version-1", folder / "specimens"))

    def events(dataset: Path) -> list[str]:
        timeline = json.loads(cuscope("export", dataset, "--to", "chrome"))["traceEvents"]
        slices = [event for event in timeline if event["ph"] == "X"]
        return sorted(json.dumps([event["name"], event["ts"], event["args"]]) for event in slices)

    expected = events(source)
    assert len(expected) > 20
    for rewrite in [by_duckdb(rest=""), by_pyarrow()]:
        assert events(rewritten(source, rewrite)) == expected


def check_mixed_versions(trace: Path) -> None:
    """The ways to read old and new files together that docs/dataset.md gives."""
    shutil.copytree(FIXTURES / "version-1-writers", trace, dirs_exist_ok=True)
    files = sorted(trace.glob("contexts/*.parquet"))
    query = f"FROM read_parquet('{trace}/contexts/*.parquet', union_by_name = true)"
    schema = pyarrow.unify_schemas([pyarrow.parquet.read_schema(file) for file in files])
    for rows in [
        duckdb.sql(query).pl(),
        polars.concat([polars.scan_parquet(file) for file in files], how="diagonal").collect(),
        polars.DataFrame(pyarrow.parquet.read_table(trace / "contexts", schema=schema)),
    ]:
        old = rows.filter(polars.col("process_id") == 3)
        assert old.select("context", "multiprocessors").rows() == [(1, None)]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for rank in range(2):
        write_rank(folder / f"{rank}.json", rank)
    cuscope("import", folder, "-o", folder / "trace")
    check_compacting(folder / "trace")
    check_filtering(folder / "trace")
    check_every_column(folder)
    check_mixed_versions(folder / "trace")
print("cuscope reads what DuckDB, polars and pyarrow write")
