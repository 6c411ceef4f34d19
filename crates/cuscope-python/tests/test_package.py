"""What the wheel holds."""

import importlib.metadata
import inspect
from pathlib import Path

import cuscope
from conftest import COMMAND, command


def test_it_is_one_abi3_wheel_that_needs_nothing():
    distribution = importlib.metadata.distribution("cuscope")
    assert "Tag: cp39-abi3-" in distribution.read_text("WHEEL") and not distribution.requires
    assert {"py.typed", "_native.pyi", "LICENSE-MIT"} <= {file.name for file in distribution.files}


def test_the_command_is_a_program_of_the_same_version():
    assert Path(COMMAND).read_bytes().startswith(b"\x7fELF")
    assert command("--version").stdout == f"cuscope {cuscope.__version__}\n"


def test_everything_public_has_a_docstring():
    things = [getattr(cuscope, name) for name in [*cuscope.__all__, "open", "range"]]
    for kind in filter(inspect.isclass, list(things)):
        things += [it for name, it in vars(kind).items() if not name.startswith("_")]
    assert [it for it in things if not it.__doc__] == []


def test_a_star_import_hides_nothing_of_pythons():
    names = {}
    exec("from cuscope import *", names)
    assert "record" in names and not {"open", "range"} & set(names)
