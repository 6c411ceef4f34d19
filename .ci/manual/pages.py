"""Splits a Markdown file into its prose and its fenced blocks, with the comments that mark them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"( *)(`{3,})(\S*)\s*")
COMMENT = re.compile(r"\s*<!--\s*((?:not run|files|status|output)\b.*?)\s*-->\s*")


class Failure(Exception):
    """Something is wrong at a line of a page."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Marks:
    """What the comments before a block say about it."""

    not_run: bool = False
    commands_not_run: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    status: int = 0
    is_output: bool = False

    def add(self, comment: str, line: int) -> None:
        if re.fullmatch(r"not run: \S.*", comment):
            self.not_run = True
        elif found := re.fullmatch(r"not run \((.+?)\): \S.*", comment):
            self.commands_not_run += found[1].split(", ")
        elif found := re.fullmatch(r"files:((?: [\w.-]+=\S*)+)", comment):
            self.files.update(re.findall(r"([\w.-]+)=(\S*)", found[1]))
        elif found := re.fullmatch(r"status: (\d+)", comment):
            self.status = int(found[1])
        elif comment == "output":
            self.is_output = True
        else:
            raise Failure(line, f"cannot understand the comment `{comment}`: see --help")


@dataclass
class Text:
    """Consecutive lines of a page, without the indentation of their block."""

    line: int
    """The number of the first line, from 1."""
    lines: list[str]
    indent: str = ""

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)


@dataclass
class Block:
    language: str
    attributes: list[str]
    """What follows the language, such as `no_run` in `rust,no_run`."""
    marks: Marks
    text: Text
    output: Text | None = None
    """The block below this one that shows what it prints."""


@dataclass
class Command:
    line: int
    source: str
    output: Text


@dataclass
class Page:
    path: Path
    lines: list[str]
    prose: list[tuple[int, str]]
    """Each line outside the blocks, with its number."""
    blocks: list[Block]


def read_page(path: Path) -> Page:
    page = Page(path, path.read_text().splitlines(), [], [])
    marks, numbered = Marks(), enumerate(page.lines, 1)
    for number, line in numbered:
        if comment := COMMENT.fullmatch(line):
            marks.add(comment[1], number)
        elif fence := FENCE.fullmatch(line):
            indent, ticks, info = fence.groups()
            text = Text(number + 1, [], indent)
            for _, inside in numbered:
                if inside.strip() == ticks:
                    break
                text.lines.append(inside.removeprefix(indent))
            else:
                raise Failure(number, "this block is never closed")
            language, *attributes = info.split(",")
            if language in ("bash", "shell", "shell-session", "py", "python3", "rs"):
                raise Failure(number, "only `sh`, `console`, `python` and `rust` are checked")
            if marks.is_output:
                if not page.blocks or page.blocks[-1].language not in ("python", "rust"):
                    raise Failure(number, "an output block must follow a Python or Rust block")
                page.blocks[-1].output = text
            page.blocks.append(Block(language, attributes, marks, text))
            marks = Marks()
        elif line.strip():
            if marks != Marks():
                raise Failure(number, "the comment above must come directly before a block")
            page.prose.append((number, line))
    return page


def commands(block: Block) -> Iterator[Command]:
    """The commands of an `sh` or a `console` block. Only a `console` block shows output."""
    text = block.text
    prompt = "$ " if block.language == "console" else ""
    lines, index = text.lines, 0
    while index < len(lines):
        first = index
        if not lines[first].startswith(prompt):
            raise Failure(text.line + first, "a console block must begin with `$ `")
        while lines[index].endswith("\\") and index + 1 < len(lines):
            index += 1
        index += 1
        source = "\n".join(lines[first:index]).removeprefix(prompt)
        output = Text(text.line + index, [], text.indent)
        while index < len(lines) and not lines[index].startswith(prompt):
            output.lines.append(lines[index])
            index += 1
        if source.strip() and not source.lstrip().startswith("#"):
            yield Command(text.line + first, source, output)
