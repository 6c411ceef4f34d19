"""Checks `cuscope` commands against the listing of the command line, without running them."""

import re
import shlex
from collections.abc import Iterator
from functools import cache

from pages import ROOT

LISTING = "crates/cuscope/command-line.txt"
# `cuscope` as a command, not as the end of a path or of a longer name.
INVOCATION = re.compile(r"(?<![\w/%.=-])cuscope +(?=[a-z])")
OPERATORS = "();<>|&"


@cache
def subcommands() -> dict[str, dict[str, set[str]]]:
    """The flags of each subcommand, each with its values if it takes only certain ones."""
    found: dict[str, dict[str, set[str]]] = {"help": {}}
    for line in (ROOT / LISTING).read_text().splitlines()[1:]:
        _, name, *rest = line.split()
        flags = found.setdefault(name, {"--help": set(), "-h": set()})
        match rest:
            case [flag, "or", alias]:
                flags[alias] = flags.setdefault(flag, set())
            case [flag, value]:
                flags.setdefault(flag, set()).add(value)
            case [flag]:
                flags.setdefault(flag, set())
    return found


def mistakes(source: str) -> Iterator[str]:
    """What is wrong with the `cuscope` commands in a line of shell."""
    source = re.sub(r"(^|\s)#.*", "", source.replace("\\\n", " "))
    for invocation in INVOCATION.finditer(source):
        name, *arguments = first_command(source[invocation.end() :])
        flags = subcommands().get(name)
        if flags is None:
            yield f"cuscope has no subcommand `{name}`"
            continue
        for word, following in zip(arguments, [*arguments[1:], ""]):
            if not re.match(r"--?[a-z]", word):
                continue
            flag, _, value = word.partition("=")
            value = value or following
            is_placeholder = not re.search("[a-z]", value)
            if flag not in flags:
                yield f"`cuscope {name}` has no flag {flag} in {LISTING}"
            elif flags[flag] and not is_placeholder and value not in flags[flag]:
                yield f"`cuscope {name} {flag}` does not take `{value}`"


def first_command(source: str) -> list[str]:
    """The words up to a shell operator, or up to the `--` before the recorded program."""
    lexer = shlex.shlex(source, posix=True, punctuation_chars=OPERATORS)
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            if word == "--" or (word and not word.strip(OPERATORS)):
                break
            words.append(word)
    except ValueError:
        # The command was inside quotes, as in `sh -c "cuscope …"`, and this is the closing one.
        pass
    return words or ["help"]
