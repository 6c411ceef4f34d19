"""Runs a page's SQL over ./trace in DuckDB and in Spark, and compares every cell with the report."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
from pyspark.sql import SparkSession

CUSCOPE, PAGE = sys.argv[1], Path(sys.argv[2]).read_text()
# The columns that tell the rows of each view apart.
KEYS = {
    "utilization": ["rank", "device"],
    "copies": ["operation", "direction", "source", "destination"],
    "steps": ["rank", "step"],
    "stragglers": ["rank"],
    "lines": ["file", "line", "function"],
}
EXACT_QUANTILES = 4096
# The stack of the job's longest kernel.
WHOLE_STACK = [
    ("<module>", "train.py", 40, "user"),
    ("block", "models/net.py", 7, "user"),
    ("Linear.forward", "torch/nn/modules/linear.py", 114, "library"),
    ("(backward)", None, None, "library"),
]


def setup(engine):
    blocks = re.findall(rf"```sql\n-- (?:{engine}|Both)\n(.*?)```", PAGE, re.S)
    return [statement for statement in "".join(blocks).split(";") if statement.strip()]


def queries():
    found = dict(re.findall(r"^### `(\w+)`.*?```sql\n(.*?);\n```", PAGE, re.S | re.M))
    assert len(found) == PAGE.count("```sql") - 6, "the page has SQL that is not run"
    return found | {"operators": found["ranges"].replace("kind <> ", "kind = ")}


def report(view):
    command = [CUSCOPE, "report", "trace", "--view", view, "--format", "json"]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    # The report also has the lines at which a GPU only idled.
    return [row for row in rows if view != "lines" or row["launches"] > 0]


def agrees(column, found, row):
    if not isinstance(row[column], float):
        return found == row[column]
    is_estimate = column in ("median_ns", "p99_ns") and row["count"] > EXACT_QUANTILES
    return math.isclose(found, row[column], rel_tol=0.004 if is_estimate else 1e-9)


def check(engine, execute):
    for statement in setup(engine):
        execute(statement)
    for view, sql in queries().items():
        keys = KEYS.get(view, ["name"])
        ours = {tuple(row[key] for key in keys): row for row in report(view)}
        rows = execute(sql)
        assert len(rows) == len(ours) > 1, f"{engine}, {view}: {rows} against {ours}"
        for row in rows:
            expected = ours.pop(tuple(row[key] for key in keys))
            wrong = [column for column, value in row.items() if not agrees(column, value, expected)]
            assert not wrong, f"{engine}, {view}: {wrong} in {row} against {expected}"
        print(f"{engine}: {view} agrees in {len(rows)} rows of {len(rows[0])} columns")


def in_duckdb(sql):
    result = duckdb.execute(sql)
    columns = [column[0] for column in result.description]
    return [dict(zip(columns, row)) for row in result.fetchall()]


check("DuckDB", in_duckdb)
stack = duckdb.execute(re.search(r"```sql\n(WITH RECURSIVE.*?)```", PAGE, re.S)[1]).fetchall()
assert stack == WHOLE_STACK, stack

os.environ["SPARK_LOCAL_IP"] = os.environ["SPARK_LOCAL_HOSTNAME"] = "127.0.0.1"
settings = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.shuffle.partitions": "2",
}
with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
    check("Spark", lambda sql: [row.asDict() for row in spark.sql(sql).collect()])
