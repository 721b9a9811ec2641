"""Puts the records of runs and comparisons together as the result that users read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from reprokit import __version__
from reprokit.audit.compare.comparing import Records
from reprokit.audit.execute import verify
from reprokit.audit.execute.running import FINISHED
from reprokit.audit.model import Agreement, Audit, Case, Diff, Run
from reprokit.audit.outputs import golden
from reprokit.audit.tracking import dependencies
from reprokit.audit.verdict.diagnosis import explain
from reprokit.core.errors import ReadError
from reprokit.core.result import FORMAT, Json, Result, Verdict, worst
from reprokit.launch import proof
from reprokit.report import wording

ONLY_STDOUT = "the runs wrote no file into their folders, so only standard output was compared"

_ANEW = "--forceall runs it again"
_SHOWN = ("state", "problem", "log", "after", "again", "environment", "started", "seconds", "seen")


def of_audit(audit: Audit, records: Records, invocation: str) -> tuple[Json, dict[Path, Json]]:
    """The audit's result, and that of each named case by its folder."""
    parts = {case.folder: _of_case(audit, case, records, invocation) for case in audit.cases}
    if audit.cases[0].name is None:
        return parts[audit.folder], {}
    cases = list(parts.values())
    notes = [f"{case['case']}: {case['gate']['note']}" for case in cases if case["gate"]["note"]]
    statuses = {case["gate"]["exit"] for case in cases}
    whole = _result(
        audit.name,
        [comparison for case in cases for comparison in case["comparisons"]],
        [run for case in cases for run in case["runs"]],
        [agreement for case in cases for agreement in case["agreements"]],
        [warning for case in cases for warning in case["warnings"]],
        _gate(exit_status(statuses), "; ".join(notes)),
    )
    brief = ("case", "folder", "verdict", "gate", "headline", "baseline")
    return whole | {"cases": [{key: case[key] for key in brief} for case in cases]}, parts


def of_diff(diff: Diff, record: Json) -> Json:
    expected = {"it": [record]} if diff.expect == "different" else {}
    result = {key: value for key, value in record.items() if key not in ("order", "prints")}
    return result | {
        "name": diff.name,
        "folder": diff.name,
        "expect": diff.expect if expected else None,
        "headline": wording.first_fault(record),
        "gate": _judge([] if expected else [record], expected),
    }


def withdrawn(result: Json, problem: str) -> Json:
    """Of an audit that passed, once it is known that its comparisons missed the runs' results."""
    error = Result.error("not_compared", problem).findings[0].to_json()
    comparisons = [
        part | {"verdict": Verdict.ERROR.value, "errors": 1, "findings": [error, *part["findings"]]}
        for part in result["comparisons"]
    ]
    for comparison in comparisons:
        comparison["diagnosis"] = explain(comparison, 1, comparisons)
    runs, agreements, warnings = result["runs"], result["agreements"], result["warnings"]
    return result | _result(result["name"], comparisons, runs, agreements, warnings, _gate(2, ""))


def exit_status(statuses: set[int]) -> int:
    """A proven difference outranks an error."""
    return 1 if 1 in statuses else max(statuses)


def _of_case(audit: Audit, case: Case, records: Records, invocation: str) -> Json:
    label: Json = {"case": case.name} if case.name else {}
    runs = [label | _run(run, _proof(run, case, records), records, invocation) for run in case.runs]
    installed = {run["id"]: run["software"] for run in runs}
    comparisons: list[Json] = []
    expected = defaultdict(list)
    for planned in case.comparisons:
        reference, candidate = planned.reference.run, planned.candidate.run
        record = {k: v for k, v in records[planned.record].items() if k not in ("order", "prints")}
        before = installed[reference.folder.name]
        if planned.golden:
            with suppress(ReadError):  # the comparison has said so
                before = (golden.provenance(Path(planned.golden)) or {}).get("software", before)
        comparison: Json = label | {
            "varies": {"golden": True} if planned.golden else candidate.settings,
            "against": reference.settings,
            "expect": planned.expected_by and "different",
            "reference": planned.golden or reference.folder.name,
            "candidate": candidate.folder.name,
            "again": _failing_round(planned.candidate.replay, record, records),
            "software": _changes(before, installed[candidate.folder.name]),
            **record,
        }
        comparisons.append(comparison)
        if planned.expected_by:
            expected[planned.expected_by].append(comparison)
    for comparison, planned in zip(comparisons, case.comparisons, strict=True):
        ranks = max(run.recipe.ranks for run in planned.runs)
        comparison["diagnosis"] = explain(comparison, ranks, comparisons)
    agreements = [label | _agreement(part, case, records[part.record]) for part in case.agreements]
    plain = [comparison for comparison in comparisons if not comparison["expect"]]
    warnings = [
        *audit.warnings,
        *(f"{wording.run_title(run)}: {warning}" for run in runs for warning in run["warnings"]),
        *(warning for comparison in comparisons for warning in comparison["warnings"]),
    ]
    unasked = any(not (part.checkpoints or part.outputs) for part in case.comparisons)
    made = [records[run.record] for run in case.runs if not run.replays]
    if unasked and all(record["state"] == FINISHED and not record["written"] for record in made):
        warnings.append(ONLY_STDOUT)
    result = _result(audit.name, comparisons, runs, agreements, warnings, _judge(plain, expected))
    return result | label | {"folder": case.folder.name, "baseline": case.baseline}


def _result(
    name: str,
    comparisons: list[Json],
    runs: list[Json],
    agreements: list[Json],
    warnings: list[str],
    gate: Json,
) -> Json:
    return {
        "format": FORMAT,
        "kind": "audit",
        "reprokit": __version__,
        "name": name,
        "folder": name,
        "verdict": worst(comparison["verdict"] for comparison in comparisons).value,
        "errors": sum(comparison["errors"] for comparison in comparisons),
        "gate": gate,
        "headline": _headline(comparisons) or wording.unconfirmed(runs),
        "warnings": list(dict.fromkeys(warnings)),
        "comparisons": comparisons,
        "agreements": agreements,
        "runs": runs,
    }


def _failing_round(replay: Run | None, comparison: Json, records: Records) -> str | None:
    """The command that makes the first replayed round that failed again."""
    made = records[replay.record].get("replays", {}) if replay else {}
    failing = (part for part in comparison["rounds"] if part["verdict"] == Verdict.DIFFERENT)
    return next((made[p["spelling"]]["again"] for p in failing if p["spelling"] in made), None)


def _changes(before: Json, after: Json) -> Json:
    """Of the installed software: both versions of each thing that differs."""
    names = sorted(name for name in before | after if before.get(name) != after.get(name))
    return {name: [before.get(name), after.get(name)] for name in names}


def _agreement(planned: Agreement, case: Case, record: Json) -> Json:
    axis = planned.axis
    values = [
        {
            "value": run.settings.get(axis, case.baseline[axis]),
            "group": group,
            "folder": str(run.folder),
        }
        for run, group in zip(planned.runs, record["groups"], strict=True)
    ]
    return {"axis": axis, "values": values}


def _headline(comparisons: Sequence[Json]) -> str:
    first = wording.by_urgency(comparisons)[0]
    if first["first_failure"]:
        return f"{wording.title(first)}, {wording.moment(first['first_failure'])}"
    findings = (f for comparison in comparisons for f in wording.every_finding(comparison))
    return next((str(f["message"]) for f in findings if f["verdict"] == Verdict.ERROR), "")


def _judge(plain: Sequence[Json], expected: Mapping[str, Sequence[Json]]) -> Json:
    """`expected` holds what each `expect: different` speaks of; some of that must differ."""
    statuses = {0, *(Verdict(part["verdict"]).exit_status for part in plain)}
    notes = []
    for source, parts in expected.items():
        if any(part["errors"] or part["verdict"] == Verdict.ERROR for part in parts):
            statuses.add(2)
            notes.append(f"{source} is expected to differ, but an error is not what was expected")
        elif any(part["verdict"] == Verdict.DIFFERENT for part in parts):
            notes.append(f"{source} differs, as expected")
        else:
            statuses.add(1)
            notes.append(f"{source} no longer differs; if it was mended, remove `expect`")
    return _gate(exit_status(statuses), "; ".join(notes))


def _gate(status: int, note: str) -> Json:
    return {"passed": not status, "exit": status, "note": note}


def _proof(run: Run, case: Case, records: Records) -> Json:
    """Return a run's checks. That of its threads is the worst that a pair of runs gives, if any."""
    if "proof" not in (record := records[run.record]):
        return {"status": proof.UNCONFIRMED, "checks": []}
    checks = [proof.Check(**check) for check in record["proof"]["checks"]]
    pairs = ((part.reference.run, part.candidate.run) for part in case.comparisons)
    judged = (verify.thread_axis(*((one, records[one.record]) for one in pair)) for pair in pairs)
    if found := [check for high, check in filter(None, judged) if high.recipe == run.recipe]:
        worst_found = max(found, key=lambda check: proof.STATUSES.index(check.status))
        checks = [worst_found if check.what == "threads" else check for check in checks]
    return {"status": proof.overall(checks), "checks": [asdict(check) for check in checks]}


def _run(run: Run, proven: Json, records: Records, invocation: str) -> Json:
    recipe, record = run.recipe, records[run.record]
    reused = record.get("invocation", invocation) != invocation
    doubts = [
        f"{check['what']}={check['asked']} is unconfirmed: {check['seen']}"
        for check in proven["checks"]
        if check["status"] == proof.UNCONFIRMED and not record["problem"]
    ]
    depends = [record[key] for key in ("depends", "after_depends") if key in record]
    prints = {path: entry for noted in depends for path, entry in noted["prints"].items()}
    doubts += [
        f"{folder} holds too many files to be watched for changes; name those that matter"
        for noted in depends
        for folder in noted["untracked"]
    ]
    unseen = next(filter(None, (noted["unseen"] for noted in depends)), None)
    if reused and unseen:
        doubts.append(f"reused, though not all that it read is known, since {unseen}; {_ANEW}")
    elif reused and any(map(dependencies.is_from_another_node, depends)):
        doubts.append(f"reused, though the system files of its node cannot be checked; {_ANEW}")
    return {
        "id": run.folder.name,
        "folder": str(run.folder),
        "settings": run.settings,
        "asked": {"ranks": recipe.ranks, "threads": recipe.threads, "device": recipe.device},
        "software": records[recipe.software.record]["installed"] if recipe.software else {},
        "before": recipe.before,
        "command": record.get("command", recipe.command),
        **{key: record.get(key) for key in _SHOWN},
        "proof": proven,
        "programs": {
            path: prints[path].get("sha256") for noted in depends for path in noted["programs"]
        },
        "reused": reused,
        "checked": {
            "by_content": [path for path, entry in prints.items() if "sha256" in entry],
            "by_times": [path for path, entry in prints.items() if "sha256" not in entry],
            "installed": sum(len(noted["installed"]) for noted in depends),
            "unseen": unseen,
            "written_outside": [path for noted in depends for path in noted["written"]],
        },
        "warnings": record["warnings"] + doubts,
    }
