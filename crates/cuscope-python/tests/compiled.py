"""Ranges leave torch.compile's graphs as they are, recorded or not. It needs PyTorch."""

import contextlib

import cloudpickle
import cuscope
import gpu
import torch


def functions(ranged):
    """Programs in which `ranged` is `cuscope.range` or nothing, and whether each is one graph."""

    @ranged("helper")
    def helper(x):
        return x.sin() + 1

    def blocks(x):
        for index in range(3):
            with ranged("layer", index=index):
                x = helper(x.cos())
        return x

    def broken(x):
        with ranged("outer"):
            x = x.cos()
            torch._dynamo.graph_break()
            return helper(x) * 2

    return [(blocks, True), (broken, False), (helper, True)]


def graphs(function, is_whole):
    """The size of each graph that is compiled, before a recording and during one."""
    sizes = []
    torch._dynamo.reset()
    backend = lambda graph, _: sizes.append(len(graph.graph.nodes)) or graph  # noqa: E731
    compiled = torch.compile(function, backend=backend, fullgraph=is_whole)
    assert compiled(torch.ones(2)).equal(function(torch.ones(2)))
    with cuscope.record():
        compiled(torch.ones(2))
    return sizes


def unranged(name, **_):
    return (lambda function: function) if name == "helper" else contextlib.nullcontext()


gpu.start()
for ours, plain in zip(functions(cuscope.range), functions(unranged)):
    assert graphs(*ours) == graphs(*plain) != [], (ours, graphs(*ours), graphs(*plain))

for count in range(12):
    distinct = cuscope.range("one of many")(eval(f"lambda x: x + {count}"))
    torch.compile(distinct, backend="eager", fullgraph=True)(torch.ones(2))

sent = cloudpickle.loads(cloudpickle.dumps(cuscope.range("sent")(lambda: None)))
with cuscope.record() as trace:
    sent()
assert trace.table("ranges")["name"] == ["sent"]
