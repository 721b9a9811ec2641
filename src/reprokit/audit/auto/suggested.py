"""Writes `suggested.yaml`: the audit's config, with each decision as a rule and its reason."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import yaml

from reprokit.audit.auto.rules import Entry, entries
from reprokit.audit.outputs.rounds import EVERYTHING
from reprokit.audit.placeholders import as_text
from reprokit.core.result import Json
from reprokit.report import wording
from reprokit.report.results import Decision, DecisionKind

_HEADING = """\
# Written anew by each `reprokit` run with `auto`. Copy it, and go on with `reprokit audit`.
# Run it from the same working directory. Read what says CHECK first: `auto` could not judge that,
# and this config leaves it out.
"""
_PLAIN_KEY = re.compile(r"(?!(?:null|true|false|yes|no|on|off)$)[a-z_][\w-]*", re.IGNORECASE)
_INDENT = "  "
_OF_THE_FILES = (DecisionKind.ROUNDS, DecisionKind.ALIGNMENT)


def text(config: Json, cases: Mapping[str, Sequence[Decision]]) -> str:
    """Write the config of one audit, given the decisions for each of its cases, by their names.

    Cases whose rounds or alignments differ cannot share rules, and become audits of their own.
    """
    ((name, written),) = config["audits"].items()
    lines = [*_block({key: x for key, x in config.items() if key != "audits"}, 0), "audits:"]
    layouts = [[x for x in case if x.kind in _OF_THE_FILES] for case in cases.values()]
    if all(layout == layouts[0] for layout in layouts):
        lines += _audit(name, written, [one for case in cases.values() for one in case])
    else:
        for (case, decisions), alone in zip(cases.items(), _each(written["cases"]), strict=True):
            lines += _audit(f"{name}-{case}", written | {"cases": alone}, decisions)
    return _HEADING + "\n".join(lines) + "\n"


def _each(axes: Json) -> Iterator[Json]:
    """Yield the config's `cases` cut down to each case in turn."""
    singles = (
        [{key: x} for key, x in values.items()]
        if isinstance(values, Mapping)
        else [[x] for x in values]
        for values in axes.values()
    )
    return (dict(zip(axes, point, strict=True)) for point in itertools.product(*singles))


def _audit(name: str, written: Json, decisions: Sequence[Decision]) -> list[str]:
    audit = {key: value for key, value in written.items() if key not in ("auto", "rules")}
    lines = list(_block({name: audit}, 1))
    patterns = list(dict.fromkeys(x.value for x in decisions if x.kind is DecisionKind.ROUNDS))
    if patterns:
        lines.append(
            f"{_INDENT * 2}# Numbered files are compared round by round, and the rest at the end."
        )
        lines += _block({"checkpoints": patterns, "outputs": list(EVERYTHING)}, 2)
    before, after = entries(decisions)
    rules = [
        "# Allow for rounding noise, measured by two more runs that round up and down.",
        "- {noise: true}",
        *(line for entry in before for line in _rule(entry)),
        *(["# Your own rules."] if written.get("rules") else []),
        *(f"- {_flow(rule)}" for rule in written.get("rules", ())),
        *(line for entry in after for line in _rule(entry)),
    ]
    return [*lines, f"{_INDENT * 2}rules:", *(_INDENT * 3 + line for line in rules)]


def _rule(entry: Entry) -> Iterator[str]:
    match = entry.match[0] if len(entry.match) == 1 else list(entry.match)
    if not entry.is_of_lines:
        if entry.key != "ignore" or entry.decisions[0].kind.is_for_the_user:
            yield from dict.fromkeys(map(_comment, entry.decisions))
        yield f"- {_flow(({'match': match} if match else {}) | {entry.key: entry.value})}"
        return
    yield f"- match: {_flow(match)}"
    yield f"  {entry.key}:"
    for expression in entry.users_own:
        yield f"    - {_flow(expression)} # your own"
    for decision in entry.decisions:
        yield f"    {_comment(decision)}"
        yield f"    - {_flow(decision.value)}"


def _comment(decision: Decision) -> str:
    said = wording.visible(wording.reason(decision))
    return f"# CHECK: {said}" if decision.kind.is_for_the_user else f"# {said[0].upper()}{said[1:]}"


def _block(mapping: Mapping[str, object], depth: int) -> Iterator[str]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield f"{_INDENT * depth}{_key(key)}:"
            yield from _block(value, depth + 1)
        else:
            yield f"{_INDENT * depth}{_key(key)}: {_flow(value)}"


def _flow(value: object) -> str:
    """Write a value on one line. Text is quoted, and a number keeps the config's spelling."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        style = "'" if value.isprintable() else '"'
        return yaml.safe_dump(
            value, default_style=style, width=math.inf, allow_unicode=True
        ).strip()
    return "null" if value is None else as_text(value)


def _key(key: str) -> str:
    return key if _PLAIN_KEY.fullmatch(key) else _flow(key)
