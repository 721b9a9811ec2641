"""From a config's text to a plan, or to one clear message."""

import pytest
from helpers import ROOT

from reprokit import UsageError
from reprokit.audit.config import loading
from reprokit.audit.plan.planning import check_files, make_plan
from reprokit.audit.workflow.comparison_jobs import CompareJob
from reprokit.audit.workflow.run_jobs import AfterJob, RunJob


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(text):
        (tmp_path / "audit.yaml").write_text(text)
        made = make_plan(loading.validated(loading.read([tmp_path / "audit.yaml"])))
        check_files(made, must_exist=True)
        return made

    return plan


@pytest.fixture
def case(plan):
    return lambda body: plan(f"audits:\n  a: {{{body}}}").audits[0].cases[0]


def pairs(case):
    return [(c.candidate.run.settings, c.reference.run.settings) for c in case.comparisons]


BOTH = "command: '{launcher} x', vary: {ranks: [1, 2, 4], threads: [1, 2]}"


def test_one_axis_at_a_time_and_each_run_twice(case):
    points = [{"ranks": 2}, {"ranks": 4}, {"threads": 2}]
    assert pairs(case(BOTH)) == [
        *((point, {}) for point in points),
        *((point | {"repeat": 2}, point) for point in [{}, *points]),
    ]
    assert len(case(BOTH).runs) == 8


def test_combine_all_is_the_product(case):
    found = pairs(case(f"{BOTH}, combine: all, repeats: 1"))
    assert len(found) == 5
    assert ({"ranks": 4, "threads": 2}, {}) in found


def test_compare_to_previous(case):
    assert pairs(case(f"{BOTH}, compare_to: previous, repeats: 1")) == [
        ({"ranks": 2}, {}),
        ({"ranks": 4}, {"ranks": 2}),
        ({"threads": 2}, {}),
    ]


def test_values_keep_their_spelling(case):
    made = case("command: 'x {v}', vary: {v: [3.9, 3.10, 1e-6, 007, no, true, 2.5]}, repeats: 1")
    assert [run.recipe.command[2:] for run in made.runs] == (
        ["3.9", "3.10", "1e-6", "007", "no", "true", "2.5"]
    )
    assert [run.settings.get("v") for run in made.runs][1:] == (
        ["3.10", "1e-6", "007", "no", "true", 2.5]
    )


def test_other_braces_stay_as_typed(case):
    command = "awk {print} ${ranks} {a,b} {} {{ranks}}"
    recipe = case(f"command: '{command}', vary: {{ranks: [3]}}").runs[0].recipe
    assert recipe.command == "awk {print} ${ranks} {a,b} {} {3}"


def test_named_values_lay_settings_over_the_audits(case):
    made = case(
        "command: '{launcher} {exe}', env: {A: 1, B: 1}, timeout: 2m, repeats: 1,"
        "resources: {mem_mb: 5}, vary: {build: {cpu: {exe: c}, gpu: {exe: 'g{ranks}', ranks: 4,"
        "device: gpu, env: {B: 2}, resources: {slurm_partition: p}, launcher: 'go {ranks}'}}}"
    )
    cpu, gpu = made.runs
    assert (cpu.recipe.command, cpu.recipe.ranks, cpu.recipe.launcher) == ("{launcher} c", 1, None)
    assert (gpu.recipe.command, gpu.recipe.launcher) == ("{launcher} g4", "go 4")
    assert (gpu.recipe.env, gpu.recipe.device) == ({"A": "1", "B": "2"}, "gpu")
    assert (gpu.resources, gpu.timeout) == ({"mem_mb": 5, "slurm_partition": "p"}, 120)
    assert gpu.settings == {"build": "gpu"}


def test_when_limits_a_rule_to_comparisons_across_that_axis(case):
    made = case(
        "command: 'x {ranks}', rules: [{atol: 1, when: ranks}, {atol: 2, when: repeat}, {atol: 3}],"
        "vary: {layout: {a: {ranks: 1}, b: {ranks: 2}, c: {threads: 2}}}"
    )
    limits = [[rule.get("atol") for rule in c.rules] for c in made.comparisons]
    assert limits == [[1, 3], [3], [2, 3], [2, 3], [2, 3]]


def test_a_runs_folder_depends_on_its_content_alone(case):
    def folders(body):
        return {run.folder for run in case(body).runs}

    base = folders("command: 'x {v}', vary: {v: [1, 2]}")
    assert base < folders("command: 'x {v}', vary: {v: [0, 2, 1]}, after: y, timeout: 5")
    assert base.isdisjoint(folders("command: 'y {v}', vary: {v: [1, 2]}"))


@pytest.mark.parametrize(
    "body",
    [
        "command: x, after: 'y {v}', vary: {v: [1, 2]}",
        "command: x, vary: {v: {a: {resources: {slurm_partition: a}}, b: {}}}",
        "command: x, resources: {slurm_partition: '{v}'}, vary: {v: [a, b]}",
        "command: '{launcher} x', launcher: '{v} -n {ranks}', vary: {v: [a, b]}",
        "command: x, vary: {device: [cpu, gpu]}",
    ],
)
def test_other_ways_for_an_axis_to_act(case, body):
    assert len({run.folder for run in case(body).runs}) == 4


@pytest.mark.parametrize(
    ("ranks", "asked", "tasks", "per_node", "nodes"),
    [
        (4, "tasks_per_node: 2", 0, 2, 2),
        (5, "tasks_per_node: 2", 0, 2, 3),
        (3, "tasks_per_node: 1", 3, 0, 3),
        (3, "tasks_per_node: 8", 0, 3, 1),
        (8, "tasks_per_node: 4, nodes: 2", 0, 4, 2),
        (2, "tasks_per_node: 4, nodes: 2", 2, 0, 2),
        (1, "tasks_per_node: 4, nodes: 2", 1, 0, 1),
        (2, "nodes: 4", 2, None, 2),
    ],
)
def test_ranks_are_spread_over_nodes(case, ranks, asked, tasks, per_node, nodes):
    made = case(
        f"command: '{{launcher}} x', vary: {{ranks: [{ranks}], threads: [2]}},"
        f"resources: {{{asked}}}, comparing: {{ranks: {ranks}, threads: 2, resources: {{{asked}}}}}"
    )
    for job in (RunJob(made.runs[0]), CompareJob(made.comparisons[0])):
        needed = job.demand().for_slurm()
        assert (needed["tasks"], needed.get("tasks_per_node")) == (tasks, per_node)
        assert (needed["nodes"], needed["cpus_per_task"]) == (nodes, 2)
        assert job.demand().cores == 2 * ranks


@pytest.mark.parametrize(("after", "tasks"), [("y", 1), ("{launcher} y", 4)])
def test_after_has_the_ranks_only_with_a_launcher(case, after, tasks):
    (run, _) = case(f"command: 'x {{ranks}}', after: '{after}', vary: {{ranks: [4]}}").runs
    needed = AfterJob(run).demand().for_slurm()
    assert (needed["tasks"], needed["cpus_per_task"]) == (tasks, 1)


@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        ("", 1),
        ("gres: 'lscratch:10'", 1),
        ("gres: 'gpumem:10G'", 1),
        ("gres: 'gpu:2'", None),
        ("gres: 'gpu:a100:1'", None),
        ("gres: 'shard:1'", None),
        ("gpu: 4, gres: nvme", 4),
        ("tasks_per_node: 2", 2),
    ],
)
def test_a_gpu_is_asked_for_once(case, asked, gpus):
    axes = "vary: {device: [gpu], ranks: [4]}"
    run = case(f"command: '{{launcher}} x', {axes}, resources: {{{asked}}}").runs[0]
    needed = RunJob(run).demand().for_slurm()
    assert (needed.get("gpu"), needed["tasks_per_gpu"]) == (gpus, 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("comand: x", "audits.a: unknown key 'comand'; did you mean 'command'"),
        ("repeats: 2", "`command` is missing"),
        ("command: x, ranks: [1, 2]", "belongs under `vary`"),
        ("command: ''", "must be a command"),
        ("command: x, repeats: 0", "audits.a.repeats: is 0, but must be a whole number"),
        ("command: x, repeats: 1", "nothing to be compared with"),
        ("command: x, expect: error", "must be different"),
        ("command: x, timeout: soon", "such as 90s"),
        ("command: x, confirm: '('", "not a regular expression"),
        ("command: x, inputs: [deck]", "the input deck does not exist"),
        ("command: x, inputs: [.]", "holds the results"),
        ("command: x, inputs: [a/in, b/in]", "both go to in"),
        ("command: x, inputs: [{path: a, as: ../b}]", "outside the run's folder"),
        ("command: x, inputs: [{path: a, lnk: true}]", "did you mean 'link'"),
        ("command: x, vary: {ranks: [1, 2]}", "neither {launcher} nor {ranks}"),
        ("command: x, vary: {ranks: [4]}", "neither {launcher} nor {ranks}"),
        ("command: 'x ${ranks}', vary: {ranks: [1, 2]}", "neither {launcher} nor {ranks}"),
        ("command: x, outputs: 'o{ranks}', vary: {ranks: [1, 2]}", "neither {launcher}"),
        ("command: '{launcher} x', vary: {ranks: [0, 2]}", "whole number from 1 up"),
        ("command: '{launcher} x', vary: {ranks: 2}", "must be a list"),
        ("command: '{launcher} x', vary: {ranks: []}", "must be a list"),
        ("command: '{launcher} x', vary: {ranks: [2, 2]}", "lists 2 twice"),
        ("command: '{launcher} x', vary: {rank: [1, 2]}", "did you mean 'ranks'"),
        ("command: x, vary: {v: [1, 2]}", "{v} appears nowhere"),
        ("command: x, vary: {v: {a: 1, b: 2}}", "{v} appears nowhere"),
        ("command: x, vary: {device: [cpu, fpga]}", "{device} appears nowhere"),
        ("command: x, outputs: 'o{v}', vary: {v: [1, 2]}", "v=1 and v=2 would run just the same"),
        ("command: x, vary: {v: {a: {timeout: 1}, b: {}}}", "would run just the same"),
        ("command: x, vary: {v: {a: {launcher: p}, b: {launcher: q}}}", "would run just the same"),
        ("command: x, cases: {v: {a: {env: {A: 1}}, b: {env: {A: 1}}}}", "just the same"),
        ("command: x, vary: {v: {a: {thread: 2, env: {A: 1}}, b: {}}}", "did you mean 'threads'"),
        ("command: x, vary: {v: {a: {command: y}, b: {}}}", "cannot set `command`"),
        ("command: 'x {n}', vary: {v: {a: {n: 1}, b: {}}}", "v=b sets no n"),
        ("command: 'x {n}', vary: {v: {a: {n: 1}}, n: [1, 2]}", "both v and n set n"),
        ("command: 'x {n}', vary: {n: ['{n}', b]}", "in terms of itself"),
        ("command: 'x {root}', vary: {root: [1, 2]}", "'root' cannot name an axis"),
        ("command: 'x {v}', vary: {v: [1]}, cases: {v: [1]}", "in both `vary` and `cases`"),
        ("command: 'x {v}', cases: {v: [a/b, a_b]}", "'a_b' is taken"),
        ("command: 'x {v}', cases: {v: [runs]}", "'runs' is taken"),
        ("command: x, checkpoints: out.h5", "has no {round}"),
        ("command: x, outputs: 'o{round}'", "move it to `checkpoints`"),
        ("command: x, outputs: '{root}/out'", "leads out of the run's folder"),
        ("command: x, outputs: []", "must be a pattern"),
        ("command: x, rules: [{rtoll: 1}]", "rule 1: unknown key 'rtoll'"),
        ("command: x, rules: {rtol: 1}", "must be a list"),
        ("command: x, rules: [{rtol: 1, when: rank}]", "'rank' is not an axis"),
        ("command: x, resume: {replay: true}", "no two sides"),
        ("command: 'x {v}', vary: {v: [1, 2]}, resume: {command: 'x {from}', at: 1}", "lacks {v}"),
        (
            "command: '{launcher} x', vary: {ranks: [1, 2]}, resume: {command: 'x {from}', at: 1}",
            "lacks {launcher}",
        ),
        ("command: '{python} x', software: {pip: six}", "reprokit's own"),
        ("command: x, resources: {tasks: 4}", "follows from the axes"),
        ("command: x, resources: {tasks_per_node: two}", "must be a whole number"),
        (
            "command: '{launcher} x', vary: {ranks: [5]}, resources: {nodes: 2, tasks_per_node: 2}",
            "5 ranks do not fit",
        ),
        (
            "command: x, comparing: {ranks: 3, resources: {nodes: 1, tasks_per_node: 2}}",
            "comparing: 3 ranks do not fit",
        ),
    ],
)
def test_a_fault_in_an_audit_gets_its_message(case, body, message):
    with pytest.raises(UsageError) as raised:
        case(body)
    assert message in str(raised.value)
    assert str(raised.value).startswith("audits.a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("results: out", "no `audits`, `diffs` or `pipelines`"),
        ("audit: {a: {command: x}}", "did you mean 'audits'"),
        ("- a", "must hold keys"),
        ("audits: {../up: {command: x}}", "must be a name"),
        ("audits: {passed: {command: x}}", "'passed' is taken"),
        ("audits: {a: {command: x}, a: {command: y}}", "appears twice"),
        ("audits:\n  a:\n    command: {launcher} x", "in quotes"),
        ("audits: {a: {command: x}}\ndiffs: {A: {reference: p, candidate: q}}", "'A' is taken"),
        ("diffs: {d: {reference: audit.yaml, candidate: q}}", "diffs.d: q does not exist"),
        ("diffs: {d: {reference: p, candidate: ./p}}", "would always pass"),
    ],
)
def test_a_fault_in_the_config_gets_its_message(plan, text, message):
    with pytest.raises(UsageError) as raised:
        plan(text)
    assert message in str(raised.value)


def test_an_importers_config_is_read_again_as_written(tmp_path):
    (path := tmp_path / "pipeline.yaml").write_text("other: 1\nmine: {checks: {v: [3.10]}}")
    assert str(loading.as_written({"v": [3.1]}, [path])["v"][0]) == "3.10"
    assert loading.as_written({"v": [2.5]}, [path]) == {"v": [2.5]}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/audit.yaml")), ids=str)
def test_the_examples_configs_hold(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    made = make_plan(loading.validated(loading.read([path])))
    check_files(made, must_exist=True)
    assert made.audits
