"""Runs shell commands, Python and Rust in a page's scratch folder."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
import tomllib
from pathlib import Path

from pages import ROOT

TIMEOUT_S = 120
# The exit status, and all that was printed.
Result = tuple[int, str]
# An example that lacks its `not run` comment must not install anything or use the network.
OUTSIDE_EFFECT = re.compile(
    r"\b(cargo|pip|sudo|ssh|curl|docker|kubectl)\s|https?://|--(to )?otlp|\.send\("
)


class Runner:
    def __init__(self, folder: Path, cuscope: Path) -> None:
        """`folder` gets the scratch folder, and beside it the files that the examples never see."""
        self.folder, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "bin/cuscope").symlink_to(cuscope)
        (folder / "shell-state").touch()
        # The caller's collector must get nothing, and its terminal's width must not change tables.
        inherited = (key for key in os.environ if not key.startswith("OTEL_") and key != "COLUMNS")
        self.environment = {
            **{key: os.environ[key] for key in inherited},
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        self.interpreter: subprocess.Popen[str] | None = None

    def close(self) -> None:
        if self.interpreter:
            self.interpreter.kill()
            self.interpreter.communicate()

    def run(self, *words: str | Path, folder: Path | None = None) -> Result:
        with subprocess.Popen(
            words,
            cwd=folder or self.scratch,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                printed, _ = process.communicate(timeout=TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return -signal.SIGKILL, f"it did not end within {TIMEOUT_S} s"
            return process.returncode, printed

    def shell(self, source: str) -> Result:
        """Runs one command. The next one starts with its folder and its exported variables."""
        if refused := refusal(source):
            return refused
        state = shlex.quote(str(self.folder / "shell-state"))
        save = f"""{{ export -p; printf 'cd %q\\n' "$PWD"; }} >{state}"""
        script = f"source {state}\ntrap {shlex.quote(save)} EXIT\n{source}"
        status, printed = self.run("bash", "-eo", "pipefail", "-c", script)
        # A reader such as `head` may end the command before it in a pipeline.
        return (0 if status == 128 + signal.SIGPIPE else status), printed

    def python(self, python: Path, source: str) -> Result:
        """Runs one block. The next one sees its variables."""
        if refused := refusal(source):
            return refused
        if self.interpreter is None:
            self.interpreter = subprocess.Popen(
                # -P keeps this folder's modules from hiding those that a block imports.
                [python, "-P", Path(__file__).with_name("interpreter.py")],
                cwd=self.scratch,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        assert self.interpreter.stdin and self.interpreter.stdout
        timer = threading.Timer(TIMEOUT_S, self.interpreter.kill)
        timer.start()
        print(json.dumps(source), file=self.interpreter.stdin, flush=True)
        answer = self.interpreter.stdout.readline()
        timer.cancel()
        if not answer:
            return 1, f"Python exited, or did not end within {TIMEOUT_S} s"
        status, printed = json.loads(answer)
        return status, printed

    def rust(self, source: str, manifest: str, libraries: Path, should_run: bool) -> Result:
        """Builds a program that sees only the manifest's crates, and perhaps runs it.

        Cargo would compile those crates again for a program outside the workspace, which takes
        minutes. So rustc gets the libraries that `cargo build --workspace` has left.
        """
        if not re.search(r"\bfn main\(", source):
            source = f"fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{source}Ok(())\n}}"
        file, program = self.folder / "main.rs", self.folder / "example"
        file.write_text(source)
        words = ["rustc", "--edition=2024", "-Cstrip=debuginfo", f"-Ldependency={libraries}/deps"]
        for name, dependency in tomllib.loads(manifest).get("dependencies", {}).items():
            if mistake := dependency_mistake(name, dependency):
                return 1, mistake
            crate = name.replace("-", "_")
            words.append(f"--extern={crate}={libraries}/lib{crate}.rlib")
        if not should_run:
            words.append("--emit=metadata")
        # In the repository, rustup picks the toolchain that built the libraries.
        built = self.run(*words, file, "-o", program, folder=ROOT)
        return self.run(program) if should_run and built[0] == 0 else built


def refusal(source: str) -> Result | None:
    if found := OUTSIDE_EFFECT.search(re.sub(r"(^|\s)#.*", "", source)):
        return -1, f"`{found[0].strip()}` may reach outside the scratch folder: mark it `not run`"
    return None


def dependency_mistake(name: str, dependency: object) -> str | None:
    """Why Cargo would not find this entry of `[dependencies]` in a checkout of the repository."""
    manifest = ROOT / "crates" / name / "Cargo.toml"
    if not manifest.exists():
        return f"{name} is not in crates/, and an example can depend only on those crates"
    if not isinstance(dependency, dict) or not (
        "git" in dependency or dependency.get("path", "").endswith(f"crates/{name}")
    ):
        return f"{name} is on no registry: give it a `git`, or a `path` that ends in crates/{name}"
    features = tomllib.loads(manifest.read_text()).get("features", {})
    if unknown := set(dependency.get("features", [])) - set(features):
        return f"{name} has no feature {', '.join(sorted(unknown))}"
    return None
