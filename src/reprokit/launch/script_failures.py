"""Finds the failures that a shell passed over where it cannot be made to note them.

That is inside the user's own scripts, in what a command sources, and under a trap of the user's.
The trace says which programs failed, and the scripts' text says whether that was allowed for.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from reprokit.launch import failures, machine
from reprokit.launch.bash_syntax import Script, SimpleCommand
from reprokit.launch.failures import Failure
from reprokit.launch.trace import Process

_LONGEST_SCRIPT = 1 << 20
_READS_A_STATUS = re.compile(rb"\$\{?\?|PIPESTATUS|\bwait +[^\s;&|)]")


@dataclass(frozen=True)
class _Text:
    """Some of what a shell ran."""

    name: str
    script: Script
    is_the_users: bool


def find(processes: Sequence[Process], command: str) -> Iterator[Failure]:
    """Yield the failures under a command, whose own shell is among these processes."""
    texts_of = cache(lambda shell: list(_texts(shell, command)))
    for process in processes:
        shell = process.parent
        while shell and shell.is_fork:
            shell = shell.parent
        # A shell that fails itself has passed the failure on.
        if shell and shell.is_shell and not shell.status and _has_failed(process):
            failure = _judge(process, texts_of(shell))
            # The command's own shell has told of what is harmless there.
            if failure and not (failure.is_harmless and _is_main(shell)):
                yield failure


def _has_failed(process: Process) -> bool:
    if process.is_fork or -process.status in (0, signal.SIGPIPE, *failures.ENDING):
        return False
    return not (0 < process.status < 126 and failures.is_harmless(os.path.basename(process.called)))


def _judge(process: Process, texts: Sequence[_Text]) -> Failure | None:
    """Return a failed process as a failure, unless the scripts that ran it allow for that."""
    if not (texts and texts[0].is_the_users):
        return None
    name = os.path.basename(process.called)
    calls = [
        (call, text)
        for text in texts
        for call in text.script.calls
        if call.may_have_started(name, process.arguments)
    ]
    if calls and all(call.excused or not text.is_the_users for call, text in calls):
        return None
    where = calls[0][1].name if calls else texts[0].name
    message = f"went on after {name} {failures.how_it_ended(process.status)}, in {where}"
    if calls and not any(_may_be_heeded(call, text, texts[0], process) for call, text in calls):
        return Failure(f"{message}; {failures.FIX}", is_harmless=False)
    return Failure(message, is_harmless=True)


def _may_be_heeded(call: SimpleCommand, text: _Text, first: _Text, process: Process) -> bool:
    """Say whether a script may have allowed for a call's failure, in a way that cannot be told."""
    script = text.script
    is_killed = process.status == -signal.SIGKILL and script.is_in_background(call)
    if (
        call.excused
        or is_killed
        or not script.is_understood
        or _READS_A_STATUS.search(script.source)
    ):
        return True
    # What a sourced file does may be excused where it is sourced, or where its function is called.
    excused = {one.words[0] for one in first.script.calls if one.excused}
    return text is not first and not excused.isdisjoint({".", "source", *script.functions})


def _is_main(shell: Process) -> bool:
    """Say whether a shell is the one that reprokit started for the command."""
    return failures.NOTES in (shell.script or "")


def _texts(shell: Process, command: str) -> Iterator[_Text]:
    """Yield what a shell was started on, and then the files that it sourced."""
    if _is_main(shell):
        yield _Text("the command", Script(command), is_the_users=True)
    elif shell.script:
        by_a_program = shell.parent and not shell.parent.is_shell and not shell.variables
        yield _Text(f"`{shell.name} -c`", Script(shell.script), is_the_users=not by_a_program)
    code = {path for address, path in shell.libraries.items() if address >= 0}
    for path in dict.fromkeys(use.path for use in shell.files if use.action == "read"):
        with suppress(OSError):
            if (
                path not in code
                and os.path.isfile(path)
                and os.path.getsize(path) < _LONGEST_SCRIPT
            ):
                with open(path, "rb") as file:
                    content = file.read()
                if b"\0" not in content:
                    script = Script(os.fsdecode(content))
                    yield _Text(os.path.basename(path), script, not machine.is_installed(path))
