"""`cuscope.range` as a context manager and as a decorator."""

import asyncio
import copy
import inspect
import json
import pickle
import threading

import cuscope
import numpy
import pytest


def paths(trace):
    """The path of the range that each kernel was launched in."""
    by_id = {row["range_id"]: row["path"] for row in trace.table("range_paths")}
    return [by_id.get(it) for it in trace.table("kernels")["range_id"]]


def test_a_decorated_function_keeps_its_metadata_and_its_ranges_nest(gpu):
    @cuscope.range("outer")
    def recurse(depth: int = 1):
        """Its words."""
        gpu.launch()
        return recurse(depth - 1) if depth else bare()

    @cuscope.range
    def bare():
        gpu.launch()
        return 7

    assert recurse() == 7 and recurse.__doc__ == "Its words."
    assert str(inspect.signature(recurse)) == "(depth: int = 1)"
    with cuscope.record() as trace:
        recurse()
    assert paths(trace) == ["outer", "outer > outer", f"outer > outer > {bare.__qualname__}"]


def test_a_generators_range_leaves_out_its_consumer(gpu):
    @cuscope.range("produce")
    def produce():
        try:
            gpu.launch()
            assert (yield 1) == "sent"
            yield 2
        finally:
            gpu.launch()

    with cuscope.record() as trace:
        items = produce()
        assert next(items) == 1
        gpu.launch()
        assert items.send("sent") == 2
        items.close()
    assert paths(trace) == ["produce", None, "produce"]


def test_each_of_two_tasks_has_its_own_work(gpu):
    async def handle():
        await asyncio.sleep(0)
        gpu.launch()
        await asyncio.sleep(0)
        return 7

    first, second = cuscope.range("first")(handle), cuscope.range("second")(handle)

    async def both():
        return await asyncio.gather(first(), second())

    with cuscope.record() as trace:
        assert asyncio.run(both()) == [7, 7]
    assert paths(trace) == ["first", "second"] and inspect.iscoroutinefunction(first)


def test_any_kind_of_method_is_decorated(gpu):
    class Model:
        @cuscope.range("static")
        @staticmethod
        def static(name):
            gpu.launch(name)

        @cuscope.range("bound")
        @classmethod
        def bound(cls, name):
            cls.static(name)

    with cuscope.record() as trace:
        Model().bound("kernel")
    assert paths(trace) == ["bound > static"]


def test_a_range_is_copied_and_pickled_while_it_is_open(gpu):
    with cuscope.record() as trace:
        original = cuscope.range("layer", index=3)
        with original, copy.deepcopy(original), pickle.loads(pickle.dumps(original)):
            gpu.launch()
    assert paths(trace) == ["layer > layer > layer"]


def test_threads_share_a_range_and_each_closes_its_own(gpu):
    shared, entered, may_leave = cuscope.range("shared"), threading.Event(), threading.Event()

    def stay():
        with shared:
            entered.set()
            may_leave.wait()
            gpu.launch()

    with cuscope.record() as trace:
        thread = threading.Thread(target=stay)
        with shared:
            thread.start()
            entered.wait()
        may_leave.set()
        thread.join()
    (kernel,) = trace.table("kernels")
    assert kernel["range_id"] == trace.table("ranges")[1]["range_id"]
    assert not kernel["range_inferred"]


def test_a_range_may_begin_or_end_outside_a_recording(gpu):
    first, second = cuscope.range("first"), cuscope.range("second")
    first.__enter__()
    with cuscope.record() as trace:
        second.__enter__()
        first.__exit__(None, None, None)
        gpu.launch()
    with cuscope.record() as later:
        second.__exit__(None, None, None)
    assert paths(trace) == ["second"] and not later.table("ranges")


def test_no_attribute_makes_the_program_fail_or_prints_a_tensor(gpu):
    class Broken:
        def __str__(self):
            raise RuntimeError

    given = {"name": "x", "yes": True, "rate": 0.5, "big": 2**70, "shape": (2, 3), "no": Broken()}
    arrays = {"count": numpy.int32(3), "array": numpy.zeros(3), "one": numpy.zeros(1)}
    with cuscope.record() as trace, cuscope.range("a\0\udc80", **given, **arrays):
        gpu.launch()
    assert trace.table("ranges")["name"][0].startswith("a\0")
    assert json.loads(trace.table("kernels")["attributes"][0]) == {
        **given,
        **{"big": str(2**70), "shape": "(2, 3)", "no": "<Broken>"},
        **{"count": 3, "array": "<ndarray>", "one": 0.0},
    }


@pytest.mark.parametrize("misuse", [lambda: cuscope.range(3), lambda: cuscope.range()(dict)])
def test_misuse_of_a_range_raises_even_with_no_recording(misuse):
    with pytest.raises(TypeError):
        misuse()
