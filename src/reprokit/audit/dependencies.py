"""What a command rests on: noted before it starts, and checked before its result is reused."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reprokit.audit import fingerprints, named
from reprokit.audit.plan import Input
from reprokit.core.result import Json

_SCRIPTS = (".jl", ".m", ".pl", ".py", ".R", ".sh")


@dataclass(frozen=True)
class Dependencies:
    texts: Sequence[str | None]
    variables: Mapping[str, str]
    inputs: Sequence[Input]
    own: Sequence[str]

    def note(self) -> Json:
        found = self._named()
        inputs = {os.path.abspath(source.path): not source.link for source in self.inputs}
        return {
            "prints": fingerprints.take(found.files | inputs),
            "programs": found.programs,
            "untracked": found.too_large,
            "written": [],
        }

    def settle(self, noted: Json, loaded: Iterable[str], started: float) -> Json:
        """Once it has ended: add the libraries that it loaded, and drop what it wrote itself."""
        prints = dict(noted["prints"])
        inputs = {os.path.abspath(source.path) for source in self.inputs}
        grown = [
            path
            for path in fingerprints.changed(prints)
            if fingerprints.only_grew(path, prints[path])
            and not (path in inputs or path in noted["programs"] or path.endswith(_SCRIPTS))
        ]
        made = [path for path in self._named().files if path not in prints]
        for path in grown:
            del prints[path]
        skipped = tuple(os.path.join(os.path.realpath(path), "") for path in self.own)
        known = set(map(os.path.realpath, prints))
        libraries = [
            path
            for path in named.libraries(noted["programs"], loaded, self.variables)
            if os.path.realpath(path) not in known and not path.startswith(skipped)
        ]
        for path, entry in fingerprints.take(dict.fromkeys(libraries, False)).items():
            # One that changed meanwhile may not be the one that was loaded.
            prints[path] = entry if os.stat(path).st_ctime < started else {"stamp": "changed"}
        return noted | {"prints": prints, "written": grown + made}

    def still_hold(self, noted: Json) -> bool:
        known = {*noted["prints"], *noted["written"]}
        found = self._named()
        same = found.programs == noted["programs"] and known.issuperset(found.files)
        return same and not fingerprints.changed(noted["prints"])

    def changed_links(self, noted: Json) -> list[str]:
        paths = [os.path.abspath(source.path) for source in self.inputs if source.link]
        return fingerprints.changed({path: noted["prints"][path] for path in paths})

    def _named(self) -> named.Named:
        linked = [source.path for source in self.inputs if source.link]
        return named.find(self.texts, self.variables, [*self.own, *linked])
