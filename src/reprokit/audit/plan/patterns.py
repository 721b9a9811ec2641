"""Checks and matches the patterns of `checkpoints` and `outputs`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from reprokit.audit.model import Checkpoint
from reprokit.core.errors import UsageError
from reprokit.formats import INSIDE

ROUND = "{round}"

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T_ -][0-9]{2}(?:[:_.-]?[0-9]{2}){0,2}|-[0-9]{5})?"
_NUMBER = r"[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?"
_TOKEN = re.compile(r"(\*\*/|\*+|\{[\w-]+\})")


def check(checkpoints: Sequence[Checkpoint], outputs: Sequence[str]) -> None:
    """Refuse patterns that misplace `{round}`, or lead out of the run's folder."""
    for checkpoint in checkpoints:
        is_divided = checkpoint.along or checkpoint.starts
        if checkpoint.starts:
            _check_starts(checkpoint.starts)
        if is_divided and (ROUND in checkpoint.pattern or INSIDE in checkpoint.pattern):
            key = "along" if checkpoint.along else "starts"
            raise UsageError(
                f"with `{key}`, {checkpoint.pattern!r} must name whole files, with neither "
                f"{ROUND} nor {INSIDE}"
            )
        if not is_divided and ROUND not in checkpoint.pattern:
            fix = "put it where the number or date stands, or move the pattern to `outputs`"
            raise UsageError(f"the checkpoint pattern {checkpoint.pattern!r} has no {ROUND}; {fix}")
    for output in outputs:
        if ROUND in output:
            raise UsageError(f"the output {output!r} has {ROUND}; move it to `checkpoints`")
    for pattern in (*(checkpoint.pattern for checkpoint in checkpoints), *outputs):
        path = PurePosixPath(pattern.partition(INSIDE)[0])
        if path.is_absolute() or ".." in path.parts:
            raise UsageError(
                f"the pattern {pattern!r} leads out of the run's folder, where each run would "
                "overwrite the last; have the program write to its working directory"
            )


def _check_starts(expression: str) -> None:
    try:
        re.compile(expression)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"starts is not a regular expression ({error}); escape its special characters with a "
            "backslash"
        ) from None


@dataclass(frozen=True)
class PatternMatch:
    """A path that a pattern matches."""

    round: str | None
    """As the path writes it."""
    shown: str
    """The path, with the placeholders that differ between two runs left as they were typed."""


class Glob:
    """A pattern with stars, `{round}` and placeholders, of which `names` gives the values."""

    def __init__(self, pattern: str, names: Mapping[str, str]) -> None:
        self._tokens = _TOKEN.split(str(PurePosixPath(pattern.strip("/"))))
        self._names = {f"{{{name}}}": value for name, value in names.items()}
        pieces = (f"({self._expression(i)})" for i in range(len(self._tokens)))
        self._whole = re.compile("".join(pieces), re.DOTALL)
        self.top = self._tokens == ["."]
        """Whether it names the whole folder."""
        self.depth = pattern.strip("/").count("/") + 1 if "**" not in pattern else None
        """How many names a path that matches has, if that is fixed."""

    def match(self, path: str) -> PatternMatch | None:
        found = self._whole.fullmatch(path)
        if not found:
            return None
        pieces = list(zip(self._tokens, found.groups(), strict=True))
        return PatternMatch(
            next((text for token, text in pieces if token == ROUND), None),
            "".join(token if token in self._names else text for token, text in pieces),
        )

    def _expression(self, position: int) -> str:
        """Return the regular expression for one of the pattern's tokens."""
        token = self._tokens[position]
        if token == ROUND:
            first = self._tokens.index(ROUND)
            if first < position:
                return f"\\{first + 1}"
            # After a star, a dash is more likely a separator than a sign.
            starred = "".join(self._tokens[:position]).endswith("*")
            return f"(?<![0-9])(?:{_DATE}|{_NUMBER})" if starred else f"{_DATE}|-?{_NUMBER}"
        if token == "**/":
            return "(?:.*?/)?"
        if token.startswith("*"):
            return "[^/]*?"
        is_placeholder = position % 2 == 1  # literal text lies at the even positions
        if is_placeholder and token not in self._names:
            return "[0-9]+"  # a piece's number, written as for `stitch`
        return re.escape(self._names.get(token, token))
