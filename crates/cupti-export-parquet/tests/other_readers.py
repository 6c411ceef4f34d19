"""Reads datasets with DuckDB, polars and pyarrow. The argument is the cuscope program."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import polars
import pyarrow.parquet

BASE_NS = 1_790_000_000_000_000_000
# More than a row group, so that files have several.
KERNELS_PER_RANK = 90_000
NAMES = ['say "hi"\n\\', "ядро 🚀", *(f"kernel<{n}>" for n in range(300))]


def check_agreement(dataset, version):
    """Every reader finds the same in every cell of every table, also of an empty one."""
    tables = [path for path in dataset.iterdir() if not path.name.startswith(".")]
    for table in tables:
        files = sorted(table.glob("*.parquet"))
        expected = polars.from_arrow(pyarrow.parquet.read_table(table))
        assert polars.read_parquet(table / "*.parquet").equals(expected), table
        assert duckdb.sql(f"FROM '{table}/*.parquet'").pl().equals(expected), table
        for file in files:
            footer = pyarrow.parquet.read_metadata(file)
            assert footer.metadata[b"cuscope.format_version"] == version, file
            rows = polars.read_parquet(file)
            assert "duration_ns" not in rows.columns or rows["start_ns"].is_sorted(), file
    print(f"{dataset.name}: the readers agree on {len(tables)} tables")


def write_rank(path, rank):
    """Writes a trace, and returns the rows that its kernels must become."""
    dice, events, rows, now_ns = random.Random(rank), [], [], 0
    for serial in range(1, KERNELS_PER_RANK + 1):
        now_ns += dice.choice([3_000, 30_000, 10**9]) + dice.randrange(999)
        name, duration_ns, blocks = dice.choice(NAMES), dice.randrange(10**6), dice.randrange(1, 9)
        launched = dice.random() < 0.9
        args = {"correlation": serial, "grid": [blocks, 2, 1], "block": [32, 1, 1]}
        kernel = {"cat": "kernel", "name": name, "ts": f"{now_ns}e-3", "dur": f"{duration_ns}e-3"}
        events.append({"ph": "X", **kernel, "args": args})
        if launched:
            call = {"cat": "cuda_driver", "name": "cuLaunchKernel", "ts": f"{now_ns - 2000}e-3"}
            events.append({"ph": "X", **call, "dur": 1, "args": {"correlation": serial}})
            times = {"ts": f"{now_ns - 2001}e-3", "dur": 2}
            place = f"train.py({serial % 5000 + 1}): step"
            events.append({"ph": "X", "cat": "python_function", "name": place, **times})
        launch_ns = BASE_NS + now_ns - 2000 if launched else None
        rows.append((rank, name, BASE_NS + now_ns, duration_ns, serial, launch_ns, blocks * 64))
    header = {"distributedInfo": {"rank": rank}, "baseTimeNanoseconds": BASE_NS}
    path.write_text(json.dumps({**header, "traceEvents": events}))
    return rows


check_agreement(Path(__file__).parent / "fixtures/version-1", b"1")
with tempfile.TemporaryDirectory() as folder:
    dataset = Path(folder, "imported")
    expected = [row for rank in range(2) for row in write_rank(Path(folder, f"{rank}.json"), rank)]
    subprocess.run([sys.argv[1], "import", folder, "-o", dataset], check=True)
    check_agreement(dataset, b"5")
    columns = "rank, name, start_ns, duration_ns, correlation_id, launch_ns, total_threads"
    kernels = f"SELECT {columns} FROM '{dataset}/kernels/*.parquet'"
    assert duckdb.sql(f"{kernels} ORDER BY rank, start_ns").fetchall() == expected
    # A filter makes use of the statistics, which must not rule out a row that is there.
    last = expected[-1]
    assert duckdb.sql(f"{kernels} WHERE rank = 1 AND start_ns = {last[2]}").fetchall() == [last]
    unlaunched = duckdb.sql(f"{kernels} WHERE launch_ns IS NULL").fetchall()
    assert len(unlaunched) == sum(row[5] is None for row in expected)
    # Each frame and stack is there once, so a join neither drops a kernel nor repeats one.
    stacks, frames = (f"'{dataset}/{table}/*.parquet'" for table in ["stacks", "frames"])
    lines = f"""SELECT count(*), count(*) FILTER (line = correlation_id % 5000 + 1)
        FROM '{dataset}/kernels/*.parquet' JOIN {stacks} s USING (stack_id)
        JOIN {frames} f ON f.frame_id = s.user_frame_id"""
    assert duckdb.sql(lines).fetchall() == [(len(expected) - len(unlaunched),) * 2]
    assert duckdb.sql(
        f"FROM '{dataset}/host_samples/*.parquet' JOIN {stacks} USING (stack_id)"
    ).fetchall()
