"""Views, tables and findings, against what the command and the files say."""

import datetime
import gzip
import json
import os
import shutil

import cuscope
import pyarrow.parquet
import pytest
from conftest import command, write_rank


@pytest.mark.parametrize("name", cuscope.VIEWS)
def test_a_view_has_the_rows_of_the_commands_json(trace, dataset, name):
    expected = command("report", dataset, "--view", name, "--format", "json").stdout
    assert list(trace.view(name)) == json.loads(expected)


@pytest.mark.parametrize("name", [it for it in cuscope.TABLES if it != "range_paths"])
def test_a_table_has_the_rows_of_its_files(trace, dataset, name):
    table, stored = trace.table(name), pyarrow.parquet.read_table(dataset / name)
    assert list(table.columns) == stored.column_names
    assert sorted(table, key=str) == sorted(stored.to_pylist(), key=str)


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"step": 3}, "--step 3"),
        ({"step": range(2, 5), "rank": 1}, "--step 2-4 --rank 1"),
        ({"step": "6-", "rank": [0, 1], "device": 0}, "--step 6- --rank 0,1 --device 0"),
        ({"from_": 0.01, "until": "20ms"}, "--from 10ms --until 20ms"),
        ({"last": datetime.timedelta(milliseconds=7)}, "--last 7ms"),
        ({"range": "^back", "kernel": None}, "--range ^back"),
        ({"kernel": "gemm", "raw_clocks": True}, "--kernel gemm --raw-clocks"),
        ({"step_at": "backward", "step": 1}, "--step-at backward --step 1"),
        ({"sort": "kernel", "top": 1}, "--sort kernel --top 1"),
    ],
)
def test_filters_select_the_same_as_the_command_lines_flags(trace, dataset, keywords, flags):
    expected = command("report", dataset, "--view", "kernels", "--format", "json", *flags.split())
    assert list(trace.view("kernels", **keywords)) == json.loads(expected.stdout)
    assert list(trace.view("kernels", **keywords)) != list(trace.view("kernels"))


def test_a_later_filter_takes_the_place_of_an_earlier_one(dataset):
    trace = cuscope.open(dataset, rank=1, step=2)
    assert trace.table("kernels")["rank"] == [1, 1]
    assert len(trace.select(step=None).table("kernels")) == 16
    assert trace.table("kernels", rank=0, columns=["rank", "name"])[-1] == {
        "rank": 0,
        "name": "relu_backward",
    }
    assert len(trace.table("memcpys")) == 0


@pytest.mark.parametrize("name", ["ranges", "range_paths"])
def test_chosen_columns_come_once_and_in_the_order_given(trace, name):
    whole = trace.table(name)
    first, last = whole.columns[0], whole.columns[-1]
    part = trace.table(name, columns=[last, first, last])
    assert part.columns == (last, first) and part[first] == whole[first]


def test_a_kernel_finds_its_ranges_path_whatever_is_selected(trace):
    part = trace.select(kernel="relu", last="1ms")
    paths = {row["range_id"]: row["path"] for row in part.table("range_paths")}
    assert {paths[it] for it in part.table("kernels")["range_id"]} == {"ProfilerStep#N > backward"}


def test_findings_match_the_command_line_and_have_each_key_as_an_attribute(trace, dataset):
    expected = json.loads(command("report", dataset, "--format", "json").stdout)
    assert trace.findings and json.loads(json.dumps(trace.findings)) == expected["findings"]
    assert set(trace.findings[0]) == set(cuscope.Finding.__annotations__)
    assert trace.findings[0].at_stake_ns == expected["findings"][0]["at_stake_ns"]
    assert trace.headline == expected["summary"] and trace.headline[:40] in str(trace)
    assert repr(trace.findings).startswith("Findings, by GPU time at stake\n1. ")


def test_a_filter_that_hides_work_gives_no_findings_and_says_why(trace):
    with pytest.warns(cuscope.TraceWarning):
        assert trace.select(kernel="gemm").findings == []


def test_a_file_opens_as_people_save_it(tmp_path, monkeypatch):
    text = write_rank(tmp_path / "plain.json").read_text()
    name = os.fsdecode(b"caf\xe9 run.json.gz")
    (tmp_path / name).write_bytes(gzip.compress(text.encode("utf-8-sig")))
    monkeypatch.chdir(tmp_path)
    trace = cuscope.open(name)
    monkeypatch.chdir("/")
    assert trace.view("kernels")["count"] == [8, 8] and " run.json.gz" in trace.to_html()


def test_a_file_that_another_run_has_replaced_is_not_taken_for_the_first(tmp_path):
    first = cuscope.open(write_rank(tmp_path / "run.json"))
    second = cuscope.open(write_rank(tmp_path / "run.json", gemm_us=1800))
    with pytest.raises(cuscope.ReadError, match="has changed since it was opened"):
        cuscope.diff(first, second)


def test_a_file_that_is_cut_off_warns_at_the_callers_line(tmp_path):
    path = write_rank(tmp_path / "cut.json")
    path.write_text(path.read_text()[:3000])
    with pytest.warns(cuscope.TraceWarning) as warned:
        table, view = cuscope.open(path).table("kernels"), cuscope.open(path).view("kernels")
    assert 0 < len(table) < 16 and table.warnings and table.warnings == view.warnings
    assert {warning.filename for warning in warned} == {__file__}


@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [
        (lambda it: it.view("memcpys"), cuscope.UsageError, "though there is a table"),
        (lambda it: it.table("steps"), cuscope.UsageError, "though there is a view"),
        (lambda it: it.table("kernels", columns=["x"]), cuscope.UsageError, "no column `x`"),
        (lambda it: it.table("kernels", columns=[]), cuscope.UsageError, "at least one"),
        (lambda it: it.view("kernels", sort="x"), cuscope.UsageError, "no column `x`"),
        (lambda it: it.view("kernels", top=-1), cuscope.UsageError, "number of rows"),
        (lambda it: it.view("kernels", steps=1), cuscope.UsageError, "no filter `steps`"),
        (lambda it: it.select(kernel="gemm("), cuscope.UsageError, "unclosed group"),
        (lambda it: it.select(rank=[]), cuscope.UsageError, "is empty"),
        (lambda it: it.select(rank=-1), cuscope.UsageError, "whole numbers"),
        (lambda it: it.select(step=True), cuscope.UsageError, "valid value for `step`"),
        (lambda it: it.select(last=float("nan")), cuscope.UsageError, "valid value for `last`"),
        (lambda it: it.select(from_=2, until=1), cuscope.UsageError, "`from_` is later than"),
        (lambda it: it.view("kernels", step=99), cuscope.SelectionError, "from 0 to 7"),
        (lambda it: it.view("steps", step_at="x9"), cuscope.SelectionError, "`step_at` matches no"),
        (lambda it: it.table("kernels", rank=5), cuscope.SelectionError, "rank"),
    ],
)
def test_an_invalid_query_raises_a_specific_error(trace, ask, error, words):
    with pytest.raises(error, match=words):
        ask(trace)


def test_open_refuses_a_path_that_is_not_a_trace(tmp_path, dataset):
    with pytest.raises(cuscope.NotFoundError) as raised:
        cuscope.open(tmp_path / "absent")
    assert isinstance(raised.value, FileNotFoundError) and "absent" in str(raised.value)
    (tmp_path / "notes.txt").write_text("hello")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").mkdir()
    damaged = shutil.copytree(dataset, tmp_path / "damaged")
    next((damaged / "kernels").iterdir()).write_bytes(b"PAR1")
    for name in ["notes.txt", "pipe", "empty", "damaged"]:
        with pytest.raises(cuscope.ReadError, match=name):
            cuscope.open(tmp_path / name)
