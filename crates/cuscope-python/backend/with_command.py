"""Builds the wheel with maturin, and with the `cuscope` command in it.

maturin packs either a module or programs. The command stays a program of its own, because Python
changes the signals and the environment that `cuscope record` must pass on untouched.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import maturin

DATA = Path("made-by-pip-wheel")
# Names a `cuscope` that is built already.
PREBUILT = "CUSCOPE_COMMAND"

get_requires_for_build_wheel = maturin.get_requires_for_build_wheel
get_requires_for_build_editable = maturin.get_requires_for_build_editable


class UnsupportedOperation(Exception):
    """Tells the front end that there is no such kind of package."""


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with command_in_place(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with command_in_place(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    raise UnsupportedOperation("cuscope's source is its repository: ask for a wheel, with --wheel")


@contextlib.contextmanager
def command_in_place(settings: Mapping[str, Any] | None) -> Iterator[None]:
    command = os.environ.get(PREBUILT) or build_command(maturin.get_maturin_pep517_args(settings))
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(command, DATA / "scripts/cuscope")
        yield
    finally:
        shutil.rmtree(DATA)


def build_command(maturin_arguments: list[str]) -> str:
    """Build it with the module's profile and features, so that the two share what is compiled."""
    words = [part for word in maturin_arguments for part in word.split("=", 1)]
    profile = words[words.index("--profile") + 1] if "--profile" in words else "release"
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise SystemExit("building cuscope needs Rust, and cargo is not on the PATH")
    arguments = ["build", "--locked", "--profile", profile, "--bin", "cuscope"]
    arguments += ["-p", "cuscope", "-p", "cuscope-python", "--features", "cuscope-python/module"]
    built = subprocess.run(
        [cargo, *arguments, "--message-format=json-render-diagnostics"],
        stdout=subprocess.PIPE,
        check=True,
    )
    programs = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return str(next(filter(None, programs)))
