"""A user's folder with a config in it, and the commands that a user types there."""

import contextlib
import json
import os
import subprocess
import textwrap
import time
from pathlib import Path

import psutil
from helpers import ROOT


class Project:
    def __init__(self, folder, config=None, env=None, **files):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = os.environ | (env or {})
        if config:
            self.write("audit.yaml", config)
        for name, text in files.items():
            self.write(name.replace("__", "."), text)

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if path.read_text().startswith("#!"):
            path.chmod(0o755)

    def edit(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        (self / name).write_text(text.replace(old, new))

    def link(self, *names):
        """Make these parts of the repository appear here, as in a clone."""
        for name in names:
            (self / name).symlink_to(ROOT / name)
        return self

    def run(self, *command):
        self.last = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=600
        )
        print(self.last.stdout, self.last.stderr)
        return self.last.returncode

    def audit(self, *options, config="audit.yaml"):
        return self.run("reprokit", "audit", config, "--cores", "2", *options)

    def quick_audit(self, *wrapper):
        """The same jobs without Snakemake."""
        return self.run(*wrapper, "python", str(ROOT / "tests/quick_audit.py"))

    def compile(self, name, source, *command):
        """Build a program or library, by default from C. The options come after the source."""
        compiler, *options = command or ["cc"]
        file = f"{name}.f90" if "90" in compiler else f"{name}.c"
        self.write(file, source)
        assert not self.run(compiler, file, "-o", name, *options)

    def start(self, *command):
        """A command, by default the audit, in the background and in a process group of its own."""
        return psutil.Popen(
            command or ["reprokit", "audit", "audit.yaml", "--cores", "2"],
            stdin=subprocess.DEVNULL,
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def result(self, name, results="results"):
        return json.loads((self / results / name / "result.json").read_text())

    def page(self, name):
        return (self / "results" / name / "report.html").read_text()

    def passed(self, name=""):
        return (self / "results" / name / "passed").exists()

    def lines(self, name):
        return (self / name).read_text().splitlines() if (self / name).exists() else []


def comparison(result, **varies):
    (found,) = [c for c in result["comparisons"] if c["varies"] == varies]
    return found


def run_of(result, **settings):
    (found,) = [run for run in result["runs"] if run["settings"] == settings]
    return found


def verdicts(result):
    """{"ranks=2": "close", ...}, by what varies."""
    return {
        ",".join(f"{axis}={value}" for axis, value in c["varies"].items()): c["verdict"]
        for c in result["comparisons"]
    }


def errors(result):
    """The messages of all its errors, as one text."""
    return "\n".join(
        finding["message"]
        for c in result["comparisons"]
        for part in (c, *c["rounds"])
        for finding in part["findings"]
        if finding["verdict"] == "error"
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes):
    processes = list(processes)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(alive(process.pid) for process in processes))
