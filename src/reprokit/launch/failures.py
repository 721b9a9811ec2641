"""Sees the failures that a shell passes over: in `solver; echo done`, its status is echo's.

Every failure counts, unless `||` follows it, it is a condition, or it is a harmless test. bash's
ERR trap hears of most. It does not hear of those before `&&` or in the background, so the command
is rewritten there.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reprokit.launch.bash_syntax import BackgroundJob, Script, without_assignments

NOTES = "REPROKIT_FAILURES"
"""Names the file to which the shell adds each failure: its statuses, then its command."""

_STILL_RUNNING = 256
_RETURN = 'return "${1:?__reprokit}"'
_WAIT = 'builtin wait "$@"'
_ALWAYS = f"""
__reprokit_note() {{ printf "%s\\0" "$BASH_SUBSHELL $1" "$2" >>"${NOTES}"; }};
__reprokit_failed() {{
  set -- "$?" "${{PIPESTATUS[*]}}" "$1"; __reprokit_note "$1 $2" "#$3"; {_RETURN}; }};
trap '__reprokit_note "$? ${{PIPESTATUS[*]}}" "$BASH_COMMAND" "$_"' ERR; set -E;
"""
# Where a command uses a job's process id, no shell may come between. The job's status is then
# fetched at a `wait` that would lose it, or at the end.
_FOR_JOBS = f"""
__reprokit_jobs=();
__reprokit_job() {{
  __reprokit_jobs[$!]="$BASHPID $1"; [[ $(trap -p EXIT) ]] || trap __reprokit_leave EXIT; }};
__reprokit_fetch() {{
  local job=${{__reprokit_jobs[$1]-}}; unset "__reprokit_jobs[$1]";
  [[ ${{job% *}} != "$BASHPID" ]] || builtin wait "$1" || __reprokit_failed "${{job#* }}" || :; }};
__reprokit_leave() {{
  local id tries=$((BASH_SUBSHELL ? 0 : 50));
  for id in "${{!__reprokit_jobs[@]}}"; do
    while kill -0 "$id" 2>/dev/null && ((tries-- > 0)); do sleep 0.1; done;
    if ! kill -0 "$id" 2>/dev/null; then __reprokit_fetch "$id"; elif ((!BASH_SUBSHELL)); then
      __reprokit_note "{_STILL_RUNNING} 0" "#${{__reprokit_jobs[id]#* }}"; fi;
  done; }};
wait() {{
  local id; (($#)) || for id in "${{!__reprokit_jobs[@]}}"; do __reprokit_fetch "$id"; done;
  for id; do
    if [[ $id == *[!0-9]* ]]; then break;
    elif [[ $id != "${{*: -1}}" ]]; then __reprokit_fetch "$id";
    else unset "__reprokit_jobs[$id]"; fi;
  done; {_WAIT}; }};
"""
_HARMLESS = re.compile(
    r"\w+\+?=|\(\(|(/usr)?(/bin/)?(\[\[?|cat|cmp|command -[vV]|diff|expr|[ez]?grep|false|hash|kill"
    r"|let|ls|mkdir|p?kill|pgrep|printenv|read|rm|rmdir|shopt|test|type|ulimit|unset|which)"
    r"(?![^\s<>])"
)
ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
FIX = "add `|| true` if that failure is expected"


@dataclass(frozen=True)
class Failure:
    """A part of a command that failed, after which the shell went on."""

    message: str
    """The end of a sentence about the command."""
    is_harmless: bool


def how_it_ended(status: int) -> str | None:
    """Put a shell's status, or a signal as a negative number, into words. None for success."""
    number = -status if status < 0 else status - 128
    with suppress(ValueError):
        return f"was ended by {signal.Signals(number).name}"
    return f"exited with status {status}" if status else None


def is_harmless(command: str) -> bool:
    """Say whether a command fails in order to say no, or over housekeeping."""
    return bool(_HARMLESS.match(command))


def _is_valid(script: bytes) -> bool:
    words = [b"bash", b"-O", b"extglob", b"-n", b"-c", script]
    return not subprocess.run(words, capture_output=True, check=False).returncode


class WatchedCommand:
    """A command for bash, rewritten so that it notes its failures."""

    def __init__(self, command: str) -> None:
        self._command, self._script = command, Script(command)
        self._commands: list[tuple[str, ...]] = []
        """The stages that the rewritten parts stand for, by their numbers."""
        self.text = self._rewritten()

    def failures(self, notes: Path) -> list[Failure]:
        """Read the failures that the shell has added to this file."""
        fields = os.fsdecode(notes.read_bytes()).split("\0")
        pairs = zip(fields[::2], fields[1::2], strict=False)
        found = [self._judge(numbers, part) for numbers, part in pairs if part != _RETURN]
        if not self._script.is_understood and re.search(r"(?<![<>|])&(?!>)", self._command):
            doubt = "has syntax in which a failure before `&&` or `&` cannot be seen"
            found.append(Failure(f"{doubt}; put each part on a line of its own", is_harmless=True))
        return list(dict.fromkeys(found))

    def _rewritten(self) -> str:
        prelude, insertions = _ALWAYS, list(self._insertions())
        source = self._script.source
        for position, _, text in sorted(insertions, reverse=True):
            source = source[:position] + text + source[position:]
        if insertions and not _is_valid(source):
            self._script.is_understood, source = False, self._script.source
        if b"__reprokit_job" in source:
            prelude += _FOR_JOBS
        if insertions and re.search(r"\b(export|declare) -x?f", self._command):
            prelude += "export -f $(compgen -A function __reprokit_);"  # the user's now call them
        # On one line, so that bash's messages give the user's line numbers.
        return f"{' '.join(prelude.split())} {os.fsdecode(source)}"

    def _insertions(self) -> Iterator[tuple[int, int, bytes]]:
        """Yield a position, an order among those at one position, and what to insert there."""
        if not self._script.is_understood:
            return
        for pipeline in self._script.pipelines:
            if pipeline.untrapped and not pipeline.excused:
                number = self._number(pipeline.stages)
                yield pipeline.start, 0, b"{ "
                yield pipeline.end, -pipeline.start, b" || __reprokit_failed %d; }" % number
        for job in self._script.jobs:
            if job.excused:
                continue
            if self._needs_its_id(job):
                number = self._number((job.last_command,))
                yield job.after_sign, -1, b" __reprokit_job %d; " % number
            else:  # in a group, the trap hears of it
                yield job.start, 0, b"{ "
                yield job.end, 1, b"; }"

    def _number(self, stages: tuple[str, ...]) -> int:
        """Register a rewritten part, and return the number by which the shell's notes name it."""
        self._commands.append(stages)
        return len(self._commands) - 1

    def _needs_its_id(self, job: BackgroundJob) -> bool:
        """Say whether the command uses a job's process id or job number."""
        following = (other.start for other in self._script.jobs if other.start >= job.after_sign)
        until_next = self._script.source[job.after_sign : min(following, default=None)]
        by_name = re.search(r"\bjobs\b|\b(kill|wait)\b[^;\n]* %", self._command)
        return bool(by_name or re.search(rb"\$\{?!", until_next))

    def _judge(self, numbers: str, part: str) -> Failure:
        """Turn one of the shell's notes into a failure, harmless or not."""
        depth, status, *earlier, last = map(int, numbers.split())
        may_be_a_job = depth > 0 or part == _WAIT or part.startswith(("#", "wait"))
        stages = self._commands[int(part[1:])] if part.startswith("#") else (part,)
        part = "wait" if part == _WAIT else stages[-1][:200]
        if status == _STILL_RUNNING:
            return Failure(f"left `{part}` running; end it with `wait`", is_harmless=False)
        piped = next((n for n in earlier if n not in (0, 128 + signal.SIGPIPE)), 0)
        subject = f"what feeds `{part}`" if piped else f"`{part}`"
        message = f"went on after {subject} {how_it_ended(piped or status)}"
        if len(stages) == len(earlier) + 1 and earlier:
            harmless = all(map(self._says_no, stages, [*earlier, last]))
        else:
            harmless = not piped and self._says_no(stages[-1], status)
        if harmless or (may_be_a_job and self._sends((piped or status) - 128)):
            return Failure(message, is_harmless=True)
        return Failure(f"{message}; {FIX}", is_harmless=False)

    def _says_no(self, command: str, status: int) -> bool:
        """Say whether that status of that command is no failure of a program."""
        command = without_assignments(command)
        # What failed inside one of the command's own functions has been noted there.
        is_function = command.partition(" ")[0] in self._script.functions
        is_test = status < 126 and (is_function or is_harmless(command))
        return is_test or status in (0, 128 + signal.SIGPIPE)

    def _sends(self, number: int) -> bool:
        """Say whether the command itself may have sent that signal, as to a monitor."""
        if number == signal.SIGKILL:
            return bool(re.search(r"\bp?kill(all)? +-(9|(s )?(SIG)?KILL)\b", self._command))
        return number in ENDING and bool(re.search(r"\bp?kill(all)? ", self._command))
