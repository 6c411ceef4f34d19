#!/usr/bin/env python3
"""Checks on a real GPU that recording neither harms unusual programs nor silently misses their work.

It needs root, cc, pyarrow, PyTorch and CuPy, and exits with 1 if a check fails.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import HERE
from endure import kernels, rows

Verdict = tuple[bool, str]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CLEAN = {name: os.environ.get(name, "") for name in ("PATH", "HOME", "LD_LIBRARY_PATH")}
# NVRTC saves and restores signal actions while it compiles.
LAUNCH = """
import ctypes, os, signal, subprocess, sys, time, cupy
kernel = cupy.RawKernel('extern "C" __global__ void marked() {} // %d' % os.getpid(), "marked")
for _ in range(100): kernel((1,), (1,), ())
cupy.cuda.Device().synchronize()
"""
LOADERS = """
import subprocess, sys, torch
torch.ones(1, device="cuda")
for _ in torch.utils.data.DataLoader(range(8), num_workers=2, collate_fn=lambda _: time.sleep(0.2)): pass
subprocess.run("env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH %s -c 'import torch'" % sys.executable, shell=True)
subprocess.run("env -i PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH nvidia-smi", shell=True)
"""


def python(script: str) -> list[str]:
    return [sys.executable, "-c", script]


class Harness:
    """Records into `folder`, which any user may read and which has `host` and `host.so`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def check(self, command: list[str], expected: tuple[int, int, str], *before: str) -> Verdict:
        """`expected` is the exit status, the kernel count, and text in the only loss ("": no loss)."""
        trace = Path(tempfile.mkdtemp(dir=self.folder))
        trace.chmod(0o777)
        whole = [*before, f"{self.folder}/cuscope", "record", "-o", str(trace), "--", *command]
        done = subprocess.run(whole, capture_output=True, text=True, timeout=90, cwd=self.folder)
        status, count, words = expected
        lost = [row["detail"] or row["cause"] for row in rows(trace, "losses")]
        has_expected_loss = len(lost) == 1 and words in lost[0] if words else not lost
        passed = (done.returncode, kernels(trace)) == (status, count) and has_expected_loss
        finding = f"status {done.returncode}, {kernels(trace)} kernels, lost {lost}"
        return passed, finding if passed else f"{finding}\n{done.stderr[-1500:]}"

    def sigterm(self, first: str = "") -> Verdict:
        send = "subprocess.Popen(['sh', '-c', 'kill $PPID']); time.sleep(10)"
        return self.check(python(f"{LAUNCH}{first}\n{send}"), (-signal.SIGTERM, 100, ""))

    def late_library(self) -> Verdict:
        return self.sigterm(f"ctypes.CDLL('{self.folder}/host.so').handle_sigterm()")

    def constructor(self) -> Verdict:
        load = f"import ctypes; ctypes.CDLL('{self.folder}/host.so')"
        return self.check(["env", "START_ON_LOAD=1", *python(load + LAUNCH)], (0, 100, ""))

    def clean_worker(self) -> Verdict:
        start = f"subprocess.run({python(LAUNCH)!r}, env={CLEAN!r}, check=True)"
        return self.check(python(LAUNCH + start), (0, 200, ""))

    def clean_launcher(self) -> Verdict:
        launcher = ["env", "-i", *(f"{name}={value}" for name, value in CLEAN.items())]
        return self.check([*launcher, "./host", "context"], (0, 0, "environment"))

    def other_user(self) -> Verdict:
        return self.check([*NOBODY, "./host", "context"], (0, 0, "another user"))

    def other_user_with_library(self) -> Verdict:
        library = f"CUSCOPE_INJECT_LIBRARY={self.folder}/lib/libcupti_inject.so"
        return self.check([*NOBODY, "./host", "context"], (0, 0, "cannot write"), "env", library)

    def no_false_alarm(self) -> Verdict:
        return self.check(python("import time" + LOADERS), (0, 1, ""))

    def descriptors(self) -> Verdict:
        links = "(os.path.realpath(entry) for entry in os.scandir('/proc/self/fd'))"
        script = f"{LAUNCH}assert not any('.spool' in link for link in {links})"
        return self.check(python(script), (0, 100, ""))

    def pod(self) -> Verdict:
        """As in a container: the user has no home, and every writable folder is world-writable."""
        mount = 'mount -t tmpfs -o mode=777 none /var/tmp && exec "$@"'
        homes = [f"{name}=/var/tmp" for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME")]
        pod = ["unshare", "--mount", "sh", "-c", mount, "sh", *NOBODY, "env", *homes]
        script = f"{LAUNCH}assert os.environ['CUDA_INJECTION64_PATH'].startswith('/proc/')"
        return self.check(python(script), (0, 100, ""), *pod)

    def pthread_exit(self) -> Verdict:
        """The driver's own threads may keep such a program alive, recorded or not."""
        command = ["timeout", "-s", "INT", "6", "./host", "pthread_exit"]
        alone = subprocess.run(command, cwd=self.folder).returncode
        return self.check(command, (alone, 0, ""))


def main() -> None:
    cuscope = Path(shutil.which("cuscope") or sys.exit("cuscope is not on the PATH"))
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(16) as pool:
        folder, harness = Path(name), Harness(Path(name))
        folder.chmod(0o755)
        (folder / "lib").mkdir()
        shutil.copy(cuscope, folder)
        shutil.copy(cuscope.with_name("libcupti_inject.so"), folder / "lib")
        for flags in (["-o", "host"], ["-shared", "-fPIC", "-o", "host.so"]):
            subprocess.run(["cc", f"{HERE}/host.c", "-pthread", *flags], cwd=folder, check=True)
        checks: list[Callable[[], Verdict]] = [
            harness.sigterm,
            harness.late_library,
            harness.descriptors,
            harness.pthread_exit,
            harness.pod,
            harness.constructor,
            harness.clean_worker,
            harness.clean_launcher,
            harness.no_false_alarm,
            harness.other_user,
            harness.other_user_with_library,
        ]
        failed = False
        for check, run in [(check, pool.submit(check)) for check in checks]:
            passed, finding = (False, str(error)) if (error := run.exception()) else run.result()
            failed |= not passed
            print("ok  " if passed else "FAIL", f"{check.__name__:24}{finding}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
