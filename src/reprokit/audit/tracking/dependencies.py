"""What a command rests on: what it names and was seen to read. It is checked before any reuse."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from reprokit.audit.model import Input
from reprokit.audit.tracking import command_files, file_stamps, reads
from reprokit.audit.tracking.reads import Reads
from reprokit.core.result import Json
from reprokit.launch import machine

_SCRIPTS = (".jl", ".m", ".pl", ".py", ".R", ".sh")
_MOST_HASHED = 1 << 30
"""In bytes, of the files that a run was seen to read. The others are checked by size and time."""
_CHANGED = "changed"
"""In place of the state of a file that changed while the command ran. It matches no later one."""


@dataclass(frozen=True)
class Dependencies:
    texts: Sequence[str | None]
    variables: Mapping[str, str]
    inputs: Sequence[Input]
    own: Sequence[str]

    def note(self) -> Json:
        """Take the state of all that the command names, before it starts."""
        found = self._named()
        inputs = {os.path.abspath(source.path): not source.link for source in self.inputs}
        return {
            "prints": file_stamps.take(found.files | inputs),
            "programs": found.programs,
            "untracked": found.too_large,
            "written": [],
            "installed": {},
            "looked_for": {},
            "listed": {},
            "unseen": None,
            "node": os.uname().nodename if "SLURM_JOB_ID" in os.environ else None,
        }

    def settle(self, noted: Json, seen: Reads, unseen: str | None, started: float) -> Json:
        """Once it has ended: add what it read, and drop what it wrote itself.

        `unseen` says why it may have read more than that.
        """
        prints = dict(noted["prints"])
        inputs = {os.path.abspath(source.path) for source in self.inputs}
        grown = [
            path
            for path in file_stamps.changed(prints)
            if file_stamps.only_grew(path, prints[path])
            and not (path in inputs or path in noted["programs"] or path.endswith(_SCRIPTS))
        ]
        made = [path for path in self._named().files if path not in prints]
        for path in grown:
            del prints[path]
        linked = tuple(f"{os.path.realpath(source.path)}/" for source in self.inputs if source.link)
        files = [
            path
            for path in seen.files
            if path not in prints and os.path.isfile(path) and not f"{path}/".startswith(linked)
        ]
        written = [p for p in seen.written if os.path.isfile(p) and _changed_since(p, started)]
        return noted | {
            "prints": prints | _prints([p for p in files if not machine.is_installed(p)], started),
            "installed": {
                path: reads.installed_stamp(path) if os.stat(path).st_mtime < started else _CHANGED
                for path in filter(machine.is_installed, files)
            },
            "looked_for": {
                # A folder that has appeared is one that the run made.
                path: _CHANGED if not found and os.path.isfile(path) else reads.place(path)
                for path, found in seen.looked_for.items()
            },
            "listed": {
                folder: [for_modules, reads.listing(folder, self.own, for_modules=for_modules)]
                for folder, for_modules in seen.listed.items()
            },
            "written": list(dict.fromkeys(grown + made + written)),
            "untracked": noted["untracked"] if unseen else [],
            "unseen": unseen,
        }

    def still_hold(self, noted: Json) -> bool:
        if "installed" not in noted:  # from a release that did not see what a run read
            return False
        known = {*noted["prints"], *noted["written"]}
        found = self._named()
        if found.programs != noted["programs"] or not known.issuperset(found.files):
            return False

        def listing(folder: str) -> list[object]:
            for_modules = noted["listed"][folder][0]
            return [for_modules, reads.listing(folder, self.own, for_modules=for_modules)]

        changed = [
            *file_stamps.changed(noted["prints"]),
            *_differing(noted["installed"], reads.installed_stamp),
            *_differing(noted["looked_for"], reads.place),
            *_differing(noted["listed"], listing),
        ]
        if is_from_another_node(noted):
            return all(path not in found.files and reads.is_of_a_node(path) for path in changed)
        return not changed

    def changed_links(self, noted: Json) -> list[str]:
        paths = [os.path.abspath(source.path) for source in self.inputs if source.link]
        return file_stamps.changed({path: noted["prints"][path] for path in paths})

    def _named(self) -> command_files.Named:
        linked = [source.path for source in self.inputs if source.link]
        return command_files.find(self.texts, self.variables, [*self.own, *linked])


def is_from_another_node(noted: Json) -> bool:
    """Say whether it ran on a node of a cluster whose own files cannot be checked from here."""
    return noted["node"] not in (None, os.uname().nodename)


def _differing(states: Mapping[str, object], state_of: Callable[[str], object]) -> list[str]:
    return [path for path, state in states.items() if state_of(path) != state]


def _changed_since(path: str, moment: float) -> bool:
    return os.stat(path).st_ctime >= moment


def _prints(paths: Iterable[str], started: float) -> file_stamps.Prints:
    by_content, total = {}, 0
    for path in sorted(paths, key=os.path.getsize):
        total += (size := os.path.getsize(path))
        by_content[path] = size <= command_files.LARGEST_HASHED and total <= _MOST_HASHED
    return {
        # One that changed meanwhile may not be the one that was read.
        path: {"stamp": _CHANGED} if _changed_since(path, started) else entry
        for path, entry in file_stamps.take(by_content).items()
    }
