"""Runs the examples in README.md and docs/, and checks the links of all Markdown files.

Every `sh`, `console`, `python` and `rust` block runs, in a scratch folder for its page. That folder
has real recordings under the names in recordings.py: trace, before, after, hang and others.

  sh       Each line is a command, which must succeed. Files, `cd` and `export` carry over.
  console  `$ ` starts a command. If output follows, it must match, with `…` for any text.
  rust     It may use the crates of the `[dependencies]` in the nearest `toml` block above it.
           `rust,no_run` is only compiled. A block with no `fn main` becomes the body of one.
  python   A page's blocks share their variables. They need the wheel, so they run only with
           --python, which .ci/checks/wheel passes.

Comments directly before a block change that:

  <!-- not run: REASON -->               Leave the block out. Its flags are still checked.
  <!-- not run (TEXT, TEXT): REASON -->  Leave out only the commands that contain a TEXT.
  <!-- files: trace=sampled out= -->     First make `trace` a copy of `sampled`, and remove `out`.
  <!-- status: 1 -->                     The block's last command exits with this status.
  <!-- output -->                        This block shows what the Python or Rust above it prints.

The variable CUSCOPE names the program to run. The default is target/debug/cuscope.
"""

import argparse
import ast
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import flags
import links
import outputs
from pages import ROOT, Block, Failure, Page, Text, commands, read_page
from recordings import Recordings
from runners import Result, Runner

SHELL = ("sh", "console")


class PageCheck:
    """Checks the blocks of one page, in order."""

    def __init__(self, page: Page, options: argparse.Namespace) -> None:
        self.page, self.options = page, options
        self.failures: list[Failure] = []
        self.counts: Counter[str] = Counter()
        self.updates: list[tuple[Text, list[str]]] = []

    def run(self, folder: Path, recordings: Recordings) -> None:
        if not self.options.python:
            self.check_without_running()
        chosen = [block for block in self.page.blocks if self.should_run(block)]
        if not chosen:
            return
        with closing(Runner(folder, self.options.cuscope)) as runner:
            recordings.fill(runner.scratch, "".join(str(block.text) for block in chosen))
            manifest = ""
            for block in self.page.blocks:
                try:
                    for name, recording in block.marks.files.items():
                        recordings.replace(runner.scratch / name, recording)
                except LookupError as error:
                    self.fail(block.text.line, str(error))
                if block.language == "toml" and "[dependencies]" in block.text.lines:
                    manifest = str(block.text)
                elif block in chosen:
                    self.run_block(block, runner, manifest)
        self.write_updates()

    def fail(self, line: int, message: str) -> None:
        self.failures.append(Failure(line, message))

    def should_run(self, block: Block) -> bool:
        if block.marks.not_run or "ignore" in block.attributes:
            return False
        if self.options.python:
            return block.language == "python"
        return block.language in SHELL or (block.language == "rust" and not self.options.no_rust)

    def check_without_running(self) -> None:
        sources = [
            (number, code)
            for number, line in self.page.prose
            for code in re.findall(r"`([^`]*)`", line)
            if code.startswith("cuscope ")
        ]
        for block in self.page.blocks:
            self.counts["blocks not run"] += block.marks.not_run
            if block.language in SHELL:
                sources += [(command.line, command.source) for command in commands(block)]
            elif block.language == "python":
                try:
                    # A line that starts with % is one of IPython's magics.
                    ast.parse(re.sub(r"(?m)^%.*", "", str(block.text)))
                except SyntaxError as error:
                    self.fail(block.text.line, f"this is not Python: {error}")
            elif "ignore" in block.attributes and not block.marks.not_run:
                self.fail(block.text.line, "say why it is ignored: <!-- not run: REASON -->")
        for line, source in sources:
            for mistake in flags.mistakes(source):
                self.fail(line, mistake)

    def run_block(self, block: Block, runner: Runner, manifest: str) -> None:
        marks, source = block.marks, str(block.text)
        if block.language in SHELL:
            listed = list(commands(block))
            for command in listed:
                if any(text in command.source for text in marks.commands_not_run):
                    continue
                status = marks.status if command is listed[-1] else 0
                self.counts["commands run"] += 1
                self.judge(command.line, runner.shell(command.source), status, command.output)
            return
        if block.language == "python":
            result = runner.python(self.options.python, source)
        else:
            should_run = "no_run" not in block.attributes
            result = runner.rust(source, manifest, self.options.libraries, should_run)
        self.counts[f"{block.language.title()} blocks"] += 1
        self.judge(block.text.line, result, marks.status, block.output)

    def judge(self, line: int, result: Result, wanted_status: int, shown: Text | None) -> None:
        status, printed = result
        if status != wanted_status:
            self.fail(line, f"the exit status is {status}, not {wanted_status}:\n{printed}")
        elif shown and str(shown).strip() and not outputs.matches(str(shown), printed):
            lines = outputs.updated(shown.lines, printed.splitlines())
            if not outputs.matches("\n".join(lines), printed):
                lines = printed.splitlines()
            if self.options.update:
                self.updates.append((shown, lines))
            else:
                message = "the output differs from what is shown. --update would write:"
                self.fail(line, "\n".join([message, *lines]))

    def write_updates(self) -> None:
        if not self.updates:
            return
        lines = self.page.path.read_text().splitlines()
        if lines != self.page.lines:
            self.fail(1, "the page changed while it was checked, so it was not updated")
            return
        for shown, new in reversed(self.updates):
            indented = [(shown.indent + line).rstrip() for line in new]
            lines[shown.line - 1 : shown.line - 1 + len(shown.lines)] = indented
        self.page.path.write_text("\n".join(lines) + "\n")
        self.counts["outputs updated"] += len(self.updates)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        ".ci/checks/manual", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("pages", nargs="*", metavar="PAGE", help="such as README or diff [default: all]")
    add("--update", action="store_true", help="rewrite the outputs that differ")
    add("--no-rust", action="store_true", help="leave out the Rust blocks")
    add("--python", type=absolute, help="run only the Python blocks, with Python 3.11 or later")
    add(
        "--libraries",
        type=absolute,
        default=ROOT / "target/debug",
        help="where the crates are built",
    )
    options = parser.parse_args()
    options.cuscope = absolute(os.environ.get("CUSCOPE") or ROOT / "target/debug/cuscope")

    manual = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
    names = [Path(page).stem for page in options.pages]
    if unknown := set(names) - set(manual):
        parser.error(f"the manual has no page {', '.join(sorted(unknown))}")
    options.paths = [manual[name] for name in dict.fromkeys(names or manual)]
    return options


def absolute(path: str | Path) -> Path:
    # Following links would lead out of a virtual environment.
    return Path(path).absolute()


def markdown_files() -> Iterator[Path]:
    for folder, subfolders, files in os.walk(ROOT):
        subfolders[:] = sorted(set(subfolders) - {".git", "node_modules", "shared", "target"})
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".md"))


def main() -> int:
    options = parse_options()
    failures: list[tuple[Path, Failure]] = []
    pages: dict[Path, Page] = {}
    for path in markdown_files():
        try:
            pages[path] = read_page(path)
        except Failure as failure:
            if path in options.paths or not options.pages:
                failures.append((path, failure))

    if not options.python:
        anchors = {path: links.anchors(page) for path, page in pages.items()}
        for path, page in pages.items():
            for line, target, fault in links.broken_links(page, anchors):
                if not options.pages or path in options.paths or target in options.paths:
                    failures.append((path, Failure(line, fault)))

    checks = [PageCheck(pages[path], options) for path in options.paths if path in pages]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        recordings = Recordings(Path(folder, "recordings"))

        def run(check: PageCheck) -> None:
            try:
                check.run(Path(folder, "pages", check.page.path.stem), recordings)
            except Failure as failure:
                check.failures.append(failure)

        list(pool.map(run, checks))

    failures += [(check.page.path, failure) for check in checks for failure in check.failures]
    for path, found in failures:
        print(f"{path.relative_to(ROOT)}:{found.line}: {found}\n")
    counts = sum((check.counts for check in checks), Counter[str]())
    totals = {"pages": len(checks), **counts, "failures": len(failures)}
    print(", ".join(f"{name}: {count}" for name, count in totals.items()))

    expected = ["Python blocks"] if options.python else ["commands run"]
    if not options.python and not options.no_rust:
        expected.append("Rust blocks")
    missing = [name for name in expected if not counts[name] and not options.pages]
    for name in missing:
        print(f"The manual has no {name}, so this check is not finding them.")
    return 1 if failures or missing else 0


if __name__ == "__main__":
    sys.exit(main())
