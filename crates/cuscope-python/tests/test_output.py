"""Exports, comparisons, and what a notebook shows."""

import html
import http.server
import json
import threading
from datetime import timedelta

import cuscope
import pandas
import pyarrow.parquet
import pytest
from conftest import command, write_rank

HOSTILE = '<img src=x onerror="alert(1)">&\x1b[2J $x$'


@pytest.mark.parametrize(
    ("name", "keywords", "flags"),
    [
        ("a.json", {"step": 2}, "--to chrome --step 2"),
        ("a.pftrace", {}, "--to perfetto"),
        ("a.pprof", {"weight": "launches"}, "--to pprof --weight launches"),
        ("a.txt", {"to": "folded", "gzip": True}, "--to folded --gzip"),
        ("a.parquet", {"view": "steps", "rank": 1}, "--to parquet --view steps --rank 1"),
        ("a.parquet", {"table": "range_paths"}, "--to parquet --table range_paths"),
    ],
)
def test_an_export_equals_that_of_the_command_line(trace, dataset, tmp_path, name, keywords, flags):
    command("export", dataset, "-o", tmp_path / f"expected-{name}", *flags.split())
    written = trace.export(tmp_path / name, **keywords)
    assert written.read_bytes() == (tmp_path / f"expected-{name}").read_bytes()


def test_every_view_and_table_is_written_as_parquet(trace, tmp_path):
    for kind, names in [("view", cuscope.VIEWS), ("table", cuscope.TABLES)]:
        for name in names:
            path = trace.export(tmp_path / "out.parquet", **{kind: name})
            assert pyarrow.parquet.read_table(path).to_pylist() == list(getattr(trace, kind)(name))
    steps = pandas.read_parquet(trace.export(tmp_path / "steps.parquet", view="steps"))
    assert steps.start_ns.tolist() == trace.view("steps")["start_ns"]


def test_a_folder_gets_a_timeline_for_each_rank(trace, tmp_path):
    assert len(list(trace.export(f"{tmp_path}/ranks/", "chrome").iterdir())) == 2


def test_a_failed_export_harms_neither_the_trace_nor_an_earlier_file(trace, tmp_path):
    earlier = tmp_path / "earlier.parquet"
    earlier.write_text("kept")
    with pytest.raises(cuscope.SelectionError):
        trace.export(earlier, table="kernels", kernel="absent")
    assert list(tmp_path.iterdir()) == [earlier] and earlier.read_text() == "kept"
    with pytest.raises(cuscope.WriteError, match="would change the trace itself"):
        trace.export(trace.path / "kernels/more.parquet", view="kernels")
    for name in ["a.json", "a.html", "a.pprof"]:
        with pytest.raises(cuscope.WriteError, match="absent"):
            trace.export(tmp_path / "absent" / name)
    for name, keywords in [("a.txt", {}), ("a.parquet", {}), ("a.json", {"view": "steps"})]:
        with pytest.raises(cuscope.UsageError):
            trace.export(tmp_path / name, **keywords)


def test_save_writes_the_whole_trace_and_never_overwrites_another(tmp_path):
    trace = cuscope.open(write_rank(tmp_path / "0.json"))
    saved = trace.select(step=1).save(tmp_path / "saved")
    assert list(saved.table("kernels")) == list(trace.table("kernels"))
    with pytest.raises(cuscope.WriteError, match="already holds a trace"):
        trace.save(tmp_path / "saved")


def test_spans_reach_a_collector(trace):
    bodies = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            trace.send(url, service="mine", step=1, wait=timedelta(seconds=20))
        finally:
            server.shutdown()
    spans = b"".join(body for path, body in bodies if path == "/v1/traces")
    assert b"mine" in spans and b"relu_backward" in spans


def test_a_diff_matches_the_command_line_and_detects_a_regression(tmp_path):
    base, new = write_rank(tmp_path / "a.json"), write_rank(tmp_path / "b.json", gemm_us=1800)
    diff = cuscope.diff(cuscope.open(base), new)
    assert list(diff) == json.loads(command("diff", base, new, "--format", "json").stdout)
    assert "+50.0%" in diff.headline and repr(diff).startswith(diff.headline)
    ruling = diff.judge(max_regression=40)
    assert not ruling and ruling.outcome == "regressed" and diff.judge(max_regression=60)
    with pytest.raises(cuscope.UsageError):
        diff.judge()


def test_a_diffs_page_matches_the_command_line_and_names_each_runs_filters(tmp_path):
    base, new = write_rank(tmp_path / "a.json"), write_rank(tmp_path / "b.json", gemm_us=1800)
    page = command("diff", base, new, "--kernel", "gemm", "--format", "html").stdout
    assert cuscope.diff(base, new, kernel="gemm").to_html() == page
    page = cuscope.diff(cuscope.open(base).select(kernel="gemm"), new).to_html()
    assert "<title>a.json (only kernels matching “gemm”) → b.json" in page


def test_two_ranks_are_compared(trace):
    assert "no clear change" in cuscope.diff(trace, ranks=(0, 1)).headline
    with pytest.raises(cuscope.SelectionError):
        cuscope.diff(trace, ranks=(0, 7))


def test_a_trace_shows_as_the_commands_page_in_a_frame(trace, dataset):
    page = command("report", dataset, "--format", "html").stdout
    assert trace.to_html() == page
    opening, escaped = trace._repr_html_().split('srcdoc="')
    assert 'sandbox="allow-scripts"' in opening and escaped.count('"') == 1
    assert html.unescape(escaped).replace('<base href="about:srcdoc">', "").startswith(page)


def test_a_programs_names_stay_text(tmp_path):
    trace = cuscope.open(write_rank(tmp_path / "0.json", name=HOSTILE))
    assert HOSTILE in trace.view("kernels")["name"] and HOSTILE in trace.table("kernels")["name"]
    for shown in [trace, trace.view("kernels"), trace.table("kernels"), cuscope.diff(trace, trace)]:
        assert "<img" not in shown._repr_html_()
        assert "\x1b" not in shown._repr_html_() + repr(shown) + str(shown)


def test_a_view_shows_its_units_and_how_many_rows_are_left_out(trace):
    assert ">14.4 ms</td>" in trace.view("kernels")._repr_html_()
    assert repr(trace.table("kernels")).endswith("kernels: the first 20 of 32 rows")


def test_kernels_whose_short_names_are_alike_are_numbered(tmp_path):
    for rank, name in enumerate(["void scale(int)", "void scale(float)"]):
        write_rank(tmp_path / f"{rank}.json", rank, name=name)
    shown = cuscope.open(tmp_path).view("kernels")._repr_html_()
    assert ">scale</td>" in shown and ">scale #2</td>" in shown
