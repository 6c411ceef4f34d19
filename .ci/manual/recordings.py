"""The recordings that the manual's examples read, and the scratch folder that holds them."""

import gzip
import re
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

from pages import ROOT

FIXTURES = ROOT / "crates/cupti-import/tests/fixtures"
# Each of these is SET/NAME, which is in benches/gpu/SET/recordings.tar.xz.
SHORT_NAMES = {
    "trace": "page/training",
    "before": "page/training",
    "after": "page/mended",
    "sampled": "page/sampled",
    "attention": "clinic/own_attention",
    "job": "ranks/healthy-ddp",
    "hang": "ranks/stuck-killed",
    "straggler": "ranks/sleep-ddp",
}
LONG_NAME = re.compile(r"(?<![\w/])(?:clinic|ranks)/[\w-]+")


class Recordings:
    """Unpacks each archive when a page first needs it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.Lock()

    def find(self, name: str) -> Path | None:
        group, _, case = SHORT_NAMES.get(name, name).partition("/")
        archive = ROOT / "benches/gpu" / group / "recordings.tar.xz"
        if not case or not archive.exists():
            return None
        unpacked = self.folder / group
        with self.lock:
            if not unpacked.exists():
                unpacked.mkdir(parents=True)
                subprocess.run(["tar", "-xJf", archive, "-C", unpacked], check=True)
        recording = unpacked / case / "trace" if group == "ranks" else unpacked / case
        return recording if recording.is_dir() else None

    def fill(self, scratch: Path, code: str) -> None:
        """Puts the fixtures into `scratch`, and a copy of each recording that `code` mentions."""
        names = {name for name in SHORT_NAMES if re.search(rf"\b{name}\b", code)}
        for name in names | set(LONG_NAME.findall(code)):
            if recording := self.find(name):
                shutil.copytree(recording, scratch / name)
        for name in ("benches", "crates"):
            (scratch / name).symlink_to(ROOT / name)
        for name in ("torch.json", "jax.json"):
            shutil.copy(FIXTURES / name, scratch)
        packed = gzip.compress((FIXTURES / "torch.json").read_bytes())
        (scratch / "torch.json.gz").write_bytes(packed)
        with closing(sqlite3.connect(scratch / "nsys.sqlite")) as database:
            database.executescript((FIXTURES / "nsys.sql").read_text())

    def replace(self, path: Path, name: str) -> None:
        """Makes `path` a copy of the named recording. An empty name only removes `path`."""
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if name:
            recording = self.find(name)
            if recording is None:
                raise LookupError(f"there is no recording called {name}")
            shutil.copytree(recording, path)
