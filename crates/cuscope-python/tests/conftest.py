"""The tests run against an installed wheel. The environment names the test double's libraries."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import cuscope
import pytest

LIBRARIES = Path(__file__).parent / "site-packages"
COMMAND = Path(sys.executable).with_name("cuscope")
sys.path.insert(0, str(LIBRARIES))


def write_rank(path, rank=0, steps=8, gemm_us=900, name="void gemm<float>(int)"):
    """A trace of torch.profiler whose steps each have two kernels and an idle millisecond."""
    events, host = [], {"pid": 100 + rank, "tid": 100 + rank}

    def add(category, name, start, length, **rest):
        events.append(
            {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, **rest}
        )

    for step in range(steps):
        start = 1000 + 5000 * step
        add("user_annotation", f"ProfilerStep#{step}", start, 4990, **host)
        parts = [("forward", name, 10, gemm_us), ("backward", "relu_backward", 4000, 900)]
        for index, (part, kernel, offset, length) in enumerate(parts):
            link = {"correlation": 2 * step + index + 1}
            add("user_annotation", part, start + offset, 50, **host)
            add("cuda_runtime", "cudaLaunchKernel", start + offset + 5, 10, args=link, **host)
            where = {"device": 0, "stream": 7, "grid": [4, 1, 1], "block": [32, 1, 1], **link}
            add("kernel", kernel, start + offset + 20, length, args=where, pid=0, tid=7)
    header = {"distributedInfo": {"rank": rank}, "baseTimeNanoseconds": 1790000000000000001}
    path.write_text(json.dumps({**header, "traceEvents": events}))
    return path


def command(*arguments, check=True):
    """Run the wheel's `cuscope`."""
    words = [COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=check, timeout=120)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Two ranks."""
    folder = tmp_path_factory.mktemp("job")
    files = [write_rank(folder / f"{rank}.json", rank) for rank in range(2)]
    command("import", *files, "-o", folder / "trace")
    return folder / "trace"


@pytest.fixture
def trace(dataset):
    return cuscope.open(dataset)


@pytest.fixture
def gpu():
    """The double, with CUDA started."""
    import gpu

    gpu.start()
    yield gpu
    for name in ["double_wait_blocks", "double_wait_releases"]:
        gpu.switch(name, False)
    gpu.cuda.double_set_rival(None)
    gpu.cuda.double_release()


@pytest.fixture
def script(tmp_path):
    """Runs a program in a Python of its own, after the words of `under`, and gives its output."""

    def run(source, under=(), **variables):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        path = os.pathsep.join(filter(None, [str(LIBRARIES), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [*map(str, under), sys.executable, "job.py"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path, **variables},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
