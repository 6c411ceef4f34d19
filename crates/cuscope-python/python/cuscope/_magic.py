"""`%%cuscope`, which records a notebook's cell."""

from __future__ import annotations

import argparse
import ast
import keyword
import shlex
import sys
from types import FrameType
from typing import Any, NoReturn

from . import _notebook
from ._record import record
from ._trace import Trace

USAGE = "%%cuscope [NAME] [-o DIR] [--shared] [--stacks python|native|none] [--no-source] [--quiet]"


def register() -> None:
    if (shell := _notebook.shell()) is not None:
        load_ipython_extension(shell)


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext cuscope`. `import cuscope` in a notebook does the same."""
    shell.register_magic_function(record_cell, "cell", "cuscope")


def record_cell(line: str, cell: str) -> Trace | None:
    """Run the cell under `cuscope.record()`, and show the report.

    %%cuscope [NAME] [-o DIR] [--shared] [--stacks python|native|none] [--no-source] [--quiet]

    NAME is a variable to store the trace in, which is set even if the cell fails. `-o DIR` saves
    the trace in a folder, and --quiet shows no report. The other flags match the keyword arguments
    of `cuscope.record`.
    """
    shell, options = _notebook.shell(), _parse(line)
    number = _running_cell() or shell.execution_count
    # Lines keep the numbers that they have in the cell, below the one with `%%cuscope`.
    skipped = cell[: len(cell) - len(cell.lstrip())].count("\n")
    code = "\n" * (1 + skipped) + shell.transform_cell(cell)
    path = shell.compile.cache(code, number, f"%%cuscope {line}\n{cell}")
    tree = shell.transform_ast(shell.compile.ast_parse(code, path))
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    statements = shell.compile(tree, path, "exec")
    expression = shell.compile(ast.Expression(last), path, "eval") if last else None

    settings = {"name": f"In[{number}]", "stacks": options.stacks, "source": not options.no_source}
    with record(options.output, shared=options.shared, **settings) as trace:
        if options.name:
            shell.user_ns[options.name] = trace
        exec(statements, shell.user_global_ns, shell.user_ns)
        value = eval(expression, shell.user_global_ns, shell.user_ns) if expression else None

    if value is not None and not cell.rstrip().endswith(";"):
        from IPython.display import display

        display(value)
    if not options.quiet and not _notebook.has_kernel():
        print(trace)
    return None if options.quiet else trace


def _running_cell() -> int | None:
    frame: FrameType | None = sys._getframe()
    while frame and _notebook.cell_number(frame.f_code.co_filename) is None:
        frame = frame.f_back
    return _notebook.cell_number(frame.f_code.co_filename) if frame else None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from IPython.core.error import UsageError

        raise UsageError(f"{message}\nusage: {USAGE}")


def _parse(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    parser.add_argument("name", nargs="?")
    parser.add_argument("-o", "--output")
    parser.add_argument("--shared", action="store_true")
    parser.add_argument("--stacks", choices=["python", "native", "none"], default="python")
    parser.add_argument("--no-source", action="store_true")
    parser.add_argument("-q", "--quiet", action="store_true")
    try:
        options = parser.parse_args(shlex.split(line, comments=True))
    except ValueError as error:
        parser.error(str(error))
    if options.name and (not options.name.isidentifier() or keyword.iskeyword(options.name)):
        parser.error(f"{options.name!r} is not a valid variable name; a folder goes after -o")
    return options
