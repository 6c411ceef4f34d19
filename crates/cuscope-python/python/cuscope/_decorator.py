"""`cuscope.range` around each call of a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Generator
from typing import Any, Callable

from . import _native


def decorate(
    function: Callable[..., Any], name: str | None, attributes: dict[str, object] | None
) -> Callable[..., Any]:
    if inspect.isclass(function) or inspect.isasyncgenfunction(function) or not callable(function):
        raise TypeError(f"cuscope.range cannot decorate {function!r}: use `with` inside it")
    title = getattr(function, "__qualname__", type(function).__name__) if name is None else name
    keywords = attributes or {}
    around = _native.range(title, **keywords)

    def call(*args: Any, **kwargs: Any) -> Any:
        with around:
            return function(*args, **kwargs)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        # Tasks end in any order, so each needs its own.
        with _native.range(title, **keywords):
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # What the consumer does between two items is no part of the range.
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with around:
                    item = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = generator.send, (yield item)
            except BaseException as error:
                resume, value = generator.throw, error

    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(wait)
    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
