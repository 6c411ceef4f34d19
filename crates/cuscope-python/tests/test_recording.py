"""`cuscope.record()`, through the test double."""

import gc
import json
import os
import signal
import sys
import threading
import time
import types

import cuscope
import pytest
from conftest import COMMAND, command


def test_each_recording_has_exactly_its_own_kernels_and_their_line(gpu):
    for count in range(1, 11):
        gpu.launch("before")
        with cuscope.record() as trace:
            for _ in range(count):
                gpu.launch("inside")
                line = sys._getframe().f_lineno - 1
        gpu.launch("after")
        assert trace.table("kernels")["name"] == ["inside"] * count
        (row,) = (row for row in trace.view("lines") if row["gpu_ns"])
        assert (row["file"], row["line"], row["source"]) == (__file__, line, 'gpu.launch("inside")')
        assert not trace.view("losses") and trace.table("devices")["name"][0] == "Double GPU"


def test_the_first_finding_names_the_slow_line(gpu):
    with cuscope.record() as trace:
        for _ in range(8):
            with cuscope.range("step"):
                gpu.run("gemm", 0.002)
                time.sleep(0.05)
                gpu.run("relu", 0.002)
    first = trace.findings[0]
    assert (first.file, first.source, first.range) == (__file__, "time.sleep(0.05)", "step")
    assert first.predicted_step_ns < first.step_ns


def test_nothing_is_left_behind(script):
    script("""
        import os, time, gpu, cuscope

        def held():
            return [sorted(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

        gpu.start()
        before = held()
        for _ in range(3):
            with cuscope.record():
                gpu.launch()
        for _ in range(1000):
            if held() == before:
                break
            time.sleep(0.01)
        assert held() == before and gpu.cuda.double_in_use() == 0, (before, held())
    """)


def test_a_recording_may_begin_before_cuda_and_does_not_start_it(script):
    found = script("""
        import gpu, cuscope
        with cuscope.record() as empty:
            pass
        assert not gpu.cuda.double_is_initialized() and empty.findings == []
        with cuscope.record() as trace:
            gpu.start()
            gpu.launch()
        print(len(trace.table("kernels")))
    """)
    assert found == "1\n"


def test_work_that_still_runs_is_waited_for_and_the_wait_is_not_recorded(gpu):
    with cuscope.record() as trace:
        gpu.launch("slow", gpu.HANG)
        gpu.switch("double_wait_releases", True)
    assert trace.table("kernels")["name"] == ["slow"]
    assert trace.table("api_calls")["name"] == ["cuLaunchKernel"]


def test_the_wait_for_a_hung_gpu_times_out(gpu):
    with pytest.warns(cuscope.TraceWarning, match="still busy") as warned:
        with cuscope.record(wait=0.1) as trace:
            gpu.launch("hung", gpu.HANG)
            gpu.switch("double_wait_blocks", True)
    assert warned[0].filename == __file__
    with pytest.warns(cuscope.TraceWarning, match="unfinished work"):
        assert trace.table("unfinished")["name"] == ["hung"]


def test_ctrl_c_ends_the_wait_and_keeps_the_trace(gpu):
    with pytest.raises(KeyboardInterrupt), cuscope.record(wait=100) as trace:
        gpu.launch("done")
        gpu.switch("double_wait_blocks", True)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    assert trace.table("kernels")["name"] == ["done"] and gpu.cuda.double_in_use() == 0


def test_an_exception_passes_and_the_trace_is_whole(gpu):
    with pytest.raises(ZeroDivisionError), cuscope.record() as trace, cuscope.range("step"):
        gpu.launch()
        with pytest.raises(cuscope.RecordError, match="still being recorded"):
            trace.view("kernels")
        raise ZeroDivisionError
    assert len(trace.table("kernels")) == 1 and trace.table("ranges")["closed"] == [True]


def test_a_temporary_folder_lasts_as_long_as_any_part_of_its_trace(gpu):
    with cuscope.record() as trace:
        gpu.launch()
    path, part = trace.path, trace.select(device=0)
    del trace
    gc.collect()
    assert len(part.table("kernels")) == 1
    del part
    gc.collect()
    assert not path.exists()


def test_a_named_folder_is_kept_and_never_replaced(gpu, tmp_path):
    with cuscope.record(tmp_path / "trace", source=False):
        gpu.launch("first")
    with pytest.raises(cuscope.RecordError, match="holds another recording.*`shared`"):
        cuscope.record(tmp_path / "trace").__enter__()
    with cuscope.record(tmp_path / "trace", shared=True, stacks="none") as trace:
        gpu.launch("second")
    assert set(trace.table("frames")["source"]) == {None}
    shown = command("report", tmp_path / "trace", "--view", "kernels", "--format", "json").stdout
    assert sorted(row["name"] for row in json.loads(shown)) == ["first", "second"]


@pytest.mark.parametrize("keywords", [{"stacks": "all"}, {"enable": "x"}, {"wait": None}])
def test_a_wrong_setting_is_refused(gpu, keywords):
    with pytest.raises(cuscope.UsageError):
        cuscope.record(**keywords).__enter__()


def test_another_profiler_is_named_and_left_alone(gpu, monkeypatch, tmp_path):
    gpu.cuda.double_set_rival(b"CUPTI for <not provided>")
    with pytest.raises(cuscope.BusyError, match="torch.profiler"):
        cuscope.record(tmp_path / "trace").__enter__()
    assert not (tmp_path / "trace").exists()
    gpu.cuda.double_set_rival(None)
    profiler = types.SimpleNamespace(_is_profiler_enabled=True)
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", profiler)
    with pytest.raises(cuscope.BusyError, match="torch.profiler is running"):
        cuscope.record().__enter__()


def test_a_second_recording_is_refused_and_the_first_goes_on(gpu):
    with cuscope.record() as trace:
        with pytest.raises(cuscope.BusyError, match="recording already"):
            cuscope.record().__enter__()
        with cuscope.range("later"):
            gpu.launch()
    assert len(trace.table("kernels", range="later")) == 1


def test_a_machine_with_no_driver_gets_an_error_and_ranges_still_work(script):
    found = script(
        """
        import cuscope
        with cuscope.range("step"):
            try:
                cuscope.record().__enter__()
            except cuscope.RecordError as error:
                print(error)
        """,
        CUSCOPE_LIBCUDA="/absent/libcuda.so.1",
    )
    assert "/absent/libcuda.so.1" in found


def test_a_forked_child_leaves_the_block_without_touching_the_trace(script):
    found = script("""
        import os, sys, gpu, cuscope
        gpu.start()
        with cuscope.record() as trace, cuscope.range("parent"):
            if os.fork() == 0:
                with cuscope.range("child"):
                    sys.exit()
            assert os.wait()[1] == 0
            gpu.launch()
        print(len(trace.table("kernels")), *trace.table("ranges")["name"])
    """)
    assert found == "1 parent\n"


def test_a_recording_that_is_open_at_exit_is_completed(script, tmp_path):
    script("""
        import gpu, cuscope
        gpu.start()
        recording = cuscope.record("trace")
        recording.__enter__()
        gpu.launch()
    """)
    trace = cuscope.open(tmp_path / "trace")
    assert len(trace.table("kernels")) == 1 and not trace.view("losses")


UNDER_THE_COMMAND = """
    import gpu, cuscope
    with cuscope.range("before CUDA"):
        gpu.start()
    gpu.launch("before")
    with cuscope.record(name="part") as trace, cuscope.range("step", batch=32, kind="train"):
        gpu.launch("inside")
    gpu.launch("after")
    print(*trace.table("kernels")["name"], *trace.table("ranges")["name"], len(trace.view("losses")))
"""


def test_under_the_command_it_marks_a_range_and_gives_that_part(script, tmp_path):
    found = script(UNDER_THE_COMMAND, under=[COMMAND, "record", "-o", "whole", "--"])
    assert found == "inside part step 0\n"
    whole = cuscope.open(tmp_path / "whole")
    assert whole.table("range_paths")["path"] == ["before CUDA", "part", "part > step"]
    attributes = [it and json.loads(it) for it in whole.table("kernels")["attributes"]]
    assert attributes == [None, {"batch": 32, "kind": "train"}, None]


def test_under_the_command_a_named_folder_is_written_and_a_refusal_only_warns(script, tmp_path):
    source = """
        import gpu, cuscope, warnings
        gpu.start()
        with warnings.catch_warnings(record=True) as warned:
            for name, shared in [("first", False), ("second", True), ("refused", False)]:
                with cuscope.record("kept", shared=shared):
                    gpu.launch(name)
        print(*(warning.message for warning in warned))
    """
    assert "already holds a trace" in script(source, under=[COMMAND, "record", "-o", "whole", "--"])
    assert cuscope.open(tmp_path / "kept").table("kernels")["name"] == ["first", "second"]


def test_under_the_command_a_block_with_no_cuda_is_an_empty_trace(script):
    source = """
        import cuscope
        with cuscope.record() as trace:
            pass
        print(trace.findings == [], len(trace.table("kernels")))
    """
    assert script(source, under=[COMMAND, "record", "-o", "whole", "--"]) == "True 0\n"


def test_capture_range_can_select_the_block_of_a_record_call(script, tmp_path):
    flags = ["--capture-range", "part", "-o", "whole"]
    script(UNDER_THE_COMMAND, under=[COMMAND, "record", *flags, "--"])
    assert cuscope.open(tmp_path / "whole").table("kernels")["name"] == ["inside"]
