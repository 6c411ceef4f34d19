"""`cuscope.range`.

This is written in Python so that torch.compile can trace it, and find that it does nothing in
compiled code. A native call would cause a graph break, even with no recording active.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Generator
from threading import get_ident
from typing import Any, Callable, TypeVar, overload

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])


def _is_compiling() -> bool:
    if "torch._dynamo" not in sys.modules:
        return False
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def _open(name: str, attributes: dict[str, object]) -> _native.OpenRange | None:
    return None if _is_compiling() else _native.open_range(name, attributes)


@overload
def range(name: str | None = None, /, **attributes: object) -> Range: ...
@overload
def range(name: Function, /, **attributes: object) -> Function: ...
def range(name: Any = None, /, **attributes: object) -> Any:
    """Name a part of the program, as a context manager or as a decorator.

        with cuscope.range("step", batch=32):
            step()

        @cuscope.range("forward")  # or @cuscope.range, for the function's name
        def forward(x): ...

    GPU work that is launched inside the range belongs to it, and inherits its attributes. A range
    named "step" marks the steps of a loop. A range does nothing if no recording is active, or
    inside code that torch.compile compiles.

    Ranges belong to a thread. So if a `with` block awaits, the work that other tasks launch
    meanwhile is counted in it. To avoid that, decorate the coroutine or generator instead: it then
    gets a separate range each time that it is resumed.
    """
    if name is None or isinstance(name, str):
        # nullcontext is the only context manager inside which torch.compile can resume after a
        # graph break.
        return contextlib.nullcontext() if _is_compiling() else Range(name, attributes)
    if not callable(name) and not isinstance(name, (staticmethod, classmethod)):
        raise TypeError(f"a range's name is a str, not {type(name).__name__}")
    return _decorate(name, None, attributes)


class Range:
    """The result of `cuscope.range`. It can be reused, nested and shared between threads."""

    __slots__ = ("_attributes", "_name", "_opened")

    def __init__(self, name: str | None, attributes: dict[str, object]) -> None:
        self._name = name
        self._attributes = attributes
        self._opened: list[tuple[int, _native.OpenRange]] = []

    def __enter__(self) -> None:
        if self._name is None:
            raise TypeError("a range needs a name, unless it decorates a function")
        if opened := _open(self._name, self._attributes):
            self._opened.append((get_ident(), opened))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._opened:
            own = [it for it in self._opened.copy() if it[0] == get_ident()]
            # A generator may be resumed on another thread, and that one may get here first.
            with contextlib.suppress(IndexError, ValueError):
                entry = (own or self._opened)[-1]
                self._opened.remove(entry)
                entry[1].close()

    def __call__(self, function: Function) -> Function:
        decorated: Function = _decorate(function, self._name, self._attributes)
        return decorated

    def __reduce__(self) -> tuple[type[Range], tuple[str | None, dict[str, object]]]:
        return Range, (self._name, self._attributes)


def _decorate(function: Any, name: str | None, attributes: dict[str, object]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_decorate(function.__func__, name, attributes))
    is_function = inspect.isroutine(function) or isinstance(function, functools.partial)
    if not is_function or inspect.isasyncgenfunction(function):
        raise TypeError(f"cuscope.range cannot decorate {function!r}: use `with` in its code")
    title = getattr(function, "__qualname__", type(function).__name__) if name is None else name

    def call(*args: Any, **kwargs: Any) -> Any:
        opened = _open(title, attributes)
        if opened is None:
            return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            opened.close()

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _each_resumption(function(*args, **kwargs), title, attributes))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        resumed: Any = _each_resumption(function(*args, **kwargs), title, attributes)
        return await resumed

    wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
    if inspect.iscoroutinefunction(function):
        wrapper = wait
    # torch.compile gives up on a code object after compiling it eight times, so each wrapper gets
    # its own copy.
    wrapper.__code__ = wrapper.__code__.replace()
    return functools.wraps(function)(wrapper)


@types.coroutine
def _each_resumption(
    suspended: Any, name: str, attributes: dict[str, object]
) -> Generator[Any, Any, Any]:
    """Run a generator or a coroutine, closing its range whenever it is suspended."""
    resume, value = suspended.send, None
    while True:
        opened = _open(name, attributes)
        try:
            item = resume(value)
        except StopIteration as end:
            return end.value
        finally:
            if opened:
                opened.close()
        try:
            resume, value = suspended.send, (yield item)
        except BaseException as error:
            resume, value = suspended.throw, error
