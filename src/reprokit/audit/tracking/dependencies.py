"""Notes what a command names and was seen to read, and checks it before the run is reused."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from reprokit.audit.model import Input
from reprokit.audit.records import DependencySnapshot, FileStamp, FileStamps
from reprokit.audit.tracking import command_files, file_stamps, reads
from reprokit.audit.tracking.reads import Reads
from reprokit.launch import machine

_SCRIPTS = (".jl", ".m", ".pl", ".py", ".R", ".sh")
_MOST_HASHED = 1 << 30
"""In bytes, of the files that a run was seen to read. The others are checked by size and time."""
_CHANGED = "changed"
"""In place of the state of a file that changed while the command ran. It matches no later one."""


@dataclass(frozen=True)
class Dependencies:
    """Takes a snapshot of what some commands depend on, and checks it later."""

    texts: Sequence[str | None]
    """The commands, and the values of the variables that the config sets."""
    variables: Mapping[str, str]
    inputs: Sequence[Input]
    excluded_paths: Sequence[str]
    """The config files and the results, which a command such as `cd {root}` does not mean."""

    def before(self) -> DependencySnapshot:
        """Take the state of all that the command names, before it starts."""
        named = self._named()
        inputs = {os.path.abspath(source.path): not source.link for source in self.inputs}
        return DependencySnapshot(
            file_stamps=file_stamps.take(named.files | inputs),
            programs=named.programs,
            untracked=named.too_large,
            node=os.uname().nodename if "SLURM_JOB_ID" in os.environ else None,
        )

    def after(
        self, before: DependencySnapshot, seen: Reads, unseen: str | None, started: float
    ) -> DependencySnapshot:
        """Add what the command read, and drop what it wrote itself.

        `unseen` says why it may have read more than was seen.
        """
        stamps = dict(before.file_stamps)
        inputs = {os.path.abspath(source.path) for source in self.inputs}
        grown = [
            path
            for path in file_stamps.changed(stamps)
            if file_stamps.only_grew(path, stamps[path])
            and not (path in inputs or path in before.programs or path.endswith(_SCRIPTS))
        ]
        made = [path for path in self._named().files if path not in stamps]
        for path in grown:
            del stamps[path]
        linked = tuple(f"{os.path.realpath(source.path)}/" for source in self.inputs if source.link)
        files = [
            path
            for path in seen.files
            if path not in stamps and os.path.isfile(path) and not f"{path}/".startswith(linked)
        ]
        stamps |= _stamps([path for path in files if not machine.is_installed(path)], started)
        written = [p for p in seen.written if os.path.isfile(p) and _changed_since(p, started)]
        return replace(
            before,
            file_stamps=stamps,
            installed={
                path: reads.installed_stamp(path) if os.stat(path).st_mtime < started else _CHANGED
                for path in filter(machine.is_installed, files)
            },
            looked_for={
                # A folder that has appeared is one that the run made.
                path: _CHANGED if not found and os.path.isfile(path) else reads.place(path)
                for path, found in seen.looked_for.items()
            },
            listed={
                folder: reads.listing(folder, self.excluded_paths, only_modules=only_modules)
                for folder, only_modules in seen.listed.items()
            },
            written=list(dict.fromkeys(grown + made + written)),
            untracked=before.untracked if unseen else [],
            unseen=unseen,
        )

    def are_unchanged(self, snapshot: DependencySnapshot) -> bool:
        """Say whether all that the commands depend on is still as in the snapshot."""
        named, known = self._named(), {*snapshot.file_stamps, *snapshot.written}
        if named.programs != snapshot.programs or not known.issuperset(named.files):
            return False

        def listing(folder: str) -> object:
            only_modules = snapshot.listed[folder].only_modules
            return reads.listing(folder, self.excluded_paths, only_modules=only_modules)

        changed = [
            *file_stamps.changed(snapshot.file_stamps),
            *_differing(snapshot.installed, reads.installed_stamp),
            *_differing(snapshot.looked_for, reads.place),
            *_differing(snapshot.listed, listing),
        ]
        if is_from_another_node(snapshot):
            return all(path not in named.files and reads.is_of_a_node(path) for path in changed)
        return not changed

    def changed_links(self, snapshot: DependencySnapshot) -> list[str]:
        """Return the linked inputs that have changed."""
        paths = [os.path.abspath(source.path) for source in self.inputs if source.link]
        return file_stamps.changed({path: snapshot.file_stamps[path] for path in paths})

    def _named(self) -> command_files.Named:
        linked = [source.path for source in self.inputs if source.link]
        return command_files.find(self.texts, self.variables, [*self.excluded_paths, *linked])


def is_from_another_node(snapshot: DependencySnapshot) -> bool:
    """Say whether it ran on a node of a cluster whose own files cannot be checked from here."""
    return snapshot.node not in (None, os.uname().nodename)


def _differing(states: Mapping[str, object], state_of: Callable[[str], object]) -> list[str]:
    return [path for path, state in states.items() if state_of(path) != state]


def _changed_since(path: str, moment: float) -> bool:
    return os.stat(path).st_ctime >= moment


def _stamps(paths: Iterable[str], started: float) -> FileStamps:
    """Stamp the files that a command read. The smallest are hashed."""
    by_content, total = {}, 0
    for size, path in sorted((os.path.getsize(path), path) for path in paths):
        total += size
        by_content[path] = size <= command_files.LARGEST_HASHED and total <= _MOST_HASHED
    return {
        # One that changed meanwhile may not be the one that was read.
        path: FileStamp(_CHANGED) if _changed_since(path, started) else stamp
        for path, stamp in file_stamps.take(by_content).items()
    }
