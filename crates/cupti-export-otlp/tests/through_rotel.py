"""Exports a dataset to rotel, and holds what rotel passes on to DuckDB's reading of that dataset."""

import glob
import gzip
import math
import os
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import duckdb
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

CUSCOPE, TRACE = sys.argv[1:]
ROTEL = f"{sysconfig.get_path('purelib')}/rotel/rotel-agent"
TRACE_ID, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
THRESHOLD_NS = 100_000
# Nothing in the caller's environment may send anything elsewhere.
CLEAN = {"PATH": os.environ["PATH"]}


def rows(table):
    files = glob.glob(f"{glob.escape(TRACE)}/{table}/*.parquet")
    if not files:
        return []
    found = duckdb.read_parquet(files, union_by_name=True)
    return [dict(zip(found.columns, row), table=table) for row in found.fetchall()]


KERNELS, COPIES = rows("kernels"), rows("memcpys")
WORK = KERNELS + COPIES + rows("memsets") + rows("graph_runs")
RANGES = {row["range_id"]: row for row in rows("ranges")}
spans, points = [], {}


def plain(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Backend(BaseHTTPRequestHandler):
    """Keeps every span, and the latest point of each series."""

    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/v1/traces":
            for group in TracesData.FromString(body).resource_spans:
                resource = plain(group.resource.attributes)
                spans.extend((it, resource) for scope in group.scope_spans for it in scope.spans)
        else:
            for group in MetricsData.FromString(body).resource_metrics:
                owner = plain(group.resource.attributes).get("service.instance.id")
                for metric in (it for scope in group.scope_metrics for it in scope.metrics):
                    for point in getattr(metric, metric.WhichOneof("data")).data_points:
                        key = (metric.name, owner, *plain(point.attributes).values())
                        known = points.get(key, point)
                        points[key] = max(known, point, key=lambda it: it.time_unix_nano)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def wait_until(is_done, what):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline, what()
        time.sleep(0.05)


@contextmanager
def rotel():
    """Runs rotel in front of a `Backend`, and gives its address for each protocol."""
    backend = ThreadingHTTPServer(("127.0.0.1", 0), Backend)
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        grpc, http = (f"127.0.0.1:{it.getsockname()[1]}" for it in (a, b))
    options = {
        "otlp-grpc-endpoint": grpc,
        "otlp-http-endpoint": http,
        "exporter": "otlp",
        "otlp-exporter-endpoint": f"http://127.0.0.1:{backend.server_port}",
        "otlp-exporter-protocol": "http",
    }
    command = [ROTEL, "start", *(f"--{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, env=CLEAN | {"RUST_LOG": "warn"}) as agent:
        try:
            # The exporter retries until rotel listens.
            yield {"grpc": grpc, "http/protobuf": http}
        finally:
            agent.terminate()


def times(row):
    return row["start_ns"], row["start_ns"] + row["duration_ns"]


def lineage(row):
    """The ranges around some work, from the inside out."""
    around = RANGES.get(row["range_id"])
    while around:
        yield around
        around = RANGES.get(around["parent_id"])


def expected_spans(threshold_ns):
    """Each span as (operation, kernel's name, times, parent's times, kernels inside, their time)."""
    inside = defaultdict(list)
    for kernel in KERNELS:
        for around in lineage(kernel):
            inside[around["range_id"]].append(kernel["duration_ns"])

    def parent(key):
        return times(RANGES[key]) if key in RANGES else CALLER

    for row in WORK:
        if row["duration_ns"] >= threshold_ns:
            operation = row["table"].removesuffix("s")
            yield operation, row.get("name"), times(row), parent(row["range_id"]), None, None
    for key, row in RANGES.items():
        durations = inside[key]
        yield "range", None, times(row), parent(row["parent_id"]), len(durations), sum(durations)


def received_spans():
    by_id = {it.span_id: (it.start_time_unix_nano, it.end_time_unix_nano) for it, _ in spans}
    assert len(by_id) == len(spans), "two spans share an id"
    gpus = {row["name"] for row in rows("devices")}
    for span, resource in spans:
        values = plain(span.attributes)
        assert span.trace_id.hex() == TRACE_ID and resource["service.name"] == "check"
        assert values["gpu.operation"] == "range" or resource["hw.model"] in gpus
        yield (
            values["gpu.operation"],
            values.get("gpu.kernel.name"),
            by_id[span.span_id],
            by_id.get(span.parent_span_id, span.parent_span_id.hex()),
            values.get("gpu.range.kernel_count"),
            values.get("gpu.range.kernel_time_ns"),
        )


def expected_metrics():
    totals, reached = Counter(), Counter()
    for row in sorted(WORK, key=times):
        owner, (start, end) = f"{row['process_id']}-{row['device']}", times(row)
        totals["gpu.busy.time", owner] += max(0, end - max(start, reached[owner])) / 1e9
        reached[owner] = max(reached[owner], end)
        if row["table"] == "kernels":
            totals["gpu.kernel.count", owner, row["name"]] += 1
            totals["gpu.kernel.duration", owner, row["name"]] += row["duration_ns"] / 1e9
        if row["table"] == "memcpys":
            totals["gpu.copy.bytes", owner, row["direction"]] += row["bytes"]
    return totals


def wrong_metrics(expected):
    def value(key):
        point = points.get(key)
        if key[0] == "gpu.kernel.duration":
            return point and point.sum
        return point and getattr(point, point.WhichOneof("value"))

    found = {key: value(key) or 0 for key in expected}
    return {key: it for key, it in found.items() if not math.isclose(it, expected[key])}


def check(protocol, trace_all):
    spans.clear()
    points.clear()
    wanted, metrics = Counter(expected_spans(0 if trace_all else THRESHOLD_NS)), expected_metrics()
    with rotel() as addresses:
        command = [CUSCOPE, "export", TRACE, "--to=otlp", f"--otlp=http://{addresses[protocol]}"]
        variables = {
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip" if trace_all else "none",
            "OTEL_SERVICE_NAME": "check",
            "TRACEPARENT": f"00-{TRACE_ID}-{CALLER}-01",
        }
        subprocess.run(command + ["--trace-all"] * trace_all, env=CLEAN | variables, check=True)
        wait_until(lambda: len(spans) >= wanted.total(), lambda: (len(spans), wanted.total()))
        wait_until(lambda: not wrong_metrics(metrics), lambda: wrong_metrics(metrics))
    got = Counter(received_spans())
    assert got == wanted, f"missing: {wanted - got}\nunexpected: {got - wanted}"
    print(f"{protocol}: {len(spans)} spans and {len(metrics)} series are as the dataset has them")


assert KERNELS and COPIES and RANGES, "the dataset has too little to check"
for case in product(["grpc", "http/protobuf"], [False, True]):
    check(*case)
