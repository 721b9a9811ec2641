"""What is compared, and in which order."""

import pytest
from helpers import check_result
from projects import Project, comparison, errors, run_of, verdicts

CONFIG = r"""
audits:
  order:
    command: for i in 2 10 100 9; do echo $(( i + (i >= 10) * {v} )) > s.$i; done
    checkpoints: "s.{round}"
    vary: &v {v: [1, 2]}
    repeats: 1
  drift:
    command: printf 'x y\n1 1.5\n' > s.0; printf 'x y\n1 1.500{v}\n' > s.1;
      printf 'x y\n1 1.5\n2 {v}.5\n' > s.2
    checkpoints: "s.{round}"
    vary: *v
    repeats: 1
    rules: [{rtol: 1e-3}]
  extra_round:
    command: for i in $(seq {v}); do echo 1 > s.$i; done
    checkpoints: "s.{round}"
    vary: *v
    repeats: 1
  dates:
    command: echo 1 > h.1999-12-31.txt; echo {v} > h.2000-01-02.txt; echo {v} > h.2000-11-01.txt
    checkpoints: "h.{round}.txt"
    vary: *v
    repeats: 1
  folders:
    command: mkdir 0.1 0.2 10 constant; echo 1 > 0.1/U; echo {v} | tee 0.2/p 10/p constant/c
    checkpoints: "{round}"
    vary: *v
    repeats: 1
  inside:
    command: python -c "import h5py; f = h5py.File('o.h5', 'w'); f['wall'] = {v};
      [f.create_dataset('step%d/T' % i, data=[1., {v} if i > 2 else 0]) for i in (1, 2, 3, 10)]"
    checkpoints: "o.h5::/step{round}"
    vary: *v
    repeats: 1
  named_by_axis:
    command: echo 5 > out_{v}.7
    checkpoints: "out_{v}.{round}"
    vary: *v
    repeats: 1
  everything:
    command: mkdir d; echo 1 > d/a; echo {v}; echo {v} >&2
    inputs: [deck.txt]
    vary: *v
    repeats: 1
  final_only:
    command: echo 1 > s.1; echo {v} > end; echo {v} > log
    checkpoints: "s.{round}"
    outputs: end
    vary: *v
    repeats: 1
  race:
    command: echo $RANDOM$RANDOM$RANDOM
    rules: [{rtol: 1, integers: true, when: threads}]
    vary: {threads: [1, 2]}
  no_match:
    command: if [ {v} = 1 ]; then echo 1 > s.1; else echo 1 > other; fi
    checkpoints: "s.{round}"
    vary: *v
    repeats: 1
    expect: different
  only_inputs:
    command: ln -s "{root}/deck.txt" linked.txt
    inputs: [deck.txt]
    outputs: "*.txt"
  empty:
    command: touch out; python -c "import h5py; h5py.File('o.h5', 'w').attrs['a'] = 1"
  empty_checkpoints:
    command: touch s.1 s.2; echo 1 > end
    checkpoints: "s.{round}"
    outputs: end
  all_ignored:
    command: echo 1 > out
    rules: [{match: "*", ignore: no reason}]
  mended:
    command: echo 1
    expect: different
  known:
    command: echo {v}
    vary: {v: {one: {v: 1}, same: {v: "1 "}, two: {v: 2, expect: different}}}
    repeats: 1
  converted:
    before: echo $RANDOM; echo $RANDOM > mesh; sleep 2
    command: echo 1.234567{v} > raw; echo done
    after: echo $RANDOM; cut -c1-6 raw > text; rm raw
    vary: *v
    repeats: 1
  suite:
    command: cat {deck}; echo {v}
    inputs: ["{deck}"]
    cases: {deck: [deck.txt, other.txt]}
    vary: {v: ["1", "1 "]}
    repeats: 1
  grid:
    command: echo $(( {px} * {py} - {ranks} )) $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS > out
    vary:
      layout: {serial: {ranks: 1, px: 1, py: 1}, 2x2: {ranks: 4, px: 2, py: 2}}
      threads: [7]
    repeats: 1
  secrets:
    command: echo 1
    env: {MODE: fast, API_TOKEN: hunter2}
diffs:
  same: {reference: deck.txt, candidate: copy.txt}
  apart: {reference: deck.txt, candidate: other.txt}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"deck__txt": "1", "copy__txt": "1", "other__txt": "2"}
    project = Project(tmp_path_factory.mktemp("rounds"), CONFIG, {"MY_OWN": "private1"}, **files)
    assert project.quick_audit() == 1
    return project


def first(project, name, kind="failure"):
    found = project.result(name)["comparisons"][0][f"first_{kind}"]
    return found["round"], found["path"]


def rounds(project, name):
    return [part["round"] for part in project.result(name)["comparisons"][0]["rounds"]]


def test_rounds_go_in_numeric_order(project):
    assert rounds(project, "order") == [2, 9, 10, 100]
    assert first(project, "order") == (10, "s.10/text")


def test_the_first_bit_difference_and_the_first_failure_are_named(project):
    found = comparison(project.result("drift"), v=2)
    assert first(project, "drift", "bit_difference") == (1, "s.1/y")
    failure = found["first_failure"]
    assert (failure["round"], failure["path"], failure["index"]) == (2, "s.2/y", [1])
    assert (failure["reference"], failure["candidate"]) == (1.5, 2.5)
    assert [part["verdict"] for part in found["rounds"]] == ["identical", "close", "different"]


def test_a_round_on_one_side_is_a_difference(project):
    result = project.result("extra_round")
    assert (result["verdict"], result["errors"]) == ("different", 0)
    assert first(project, "extra_round") == (2, "s.2")


def test_rounds_may_be_dates_folders_or_places_in_a_file(project):
    assert first(project, "dates") == ("2000-01-02", "h.2000-01-02.txt/text")
    assert rounds(project, "folders") == [0.1, 0.2, 10]
    assert first(project, "folders") == (0.2, "0.2/p/text")
    assert rounds(project, "inside") == [1, 2, 3, 10]
    assert first(project, "inside") == (3, "o.h5/step3/T")


def test_files_named_after_an_axis_are_paired(project):
    assert project.result("named_by_axis")["verdict"] == "identical"


def test_by_default_all_that_is_written_and_stdout_count(project):
    (found,) = project.result("everything")["comparisons"]
    assert first(project, "everything") == (None, "stdout/text")
    assert found["compared"] == 2


def test_files_that_are_not_compared_are_listed(project):
    assert first(project, "final_only") == (None, "end/text")
    for name, left in (
        ("final_only", "log"),
        ("folders", "constant/c"),
        ("inside", "o.h5 (in part)"),
    ):
        assert project.result(name)["comparisons"][0]["not_compared"] == [left]
        assert left in project.page(name)


def test_a_tolerance_for_one_axis_does_not_excuse_a_race(project):
    assert verdicts(project.result("race")) == {
        "threads=2": "close",
        "repeat=2": "different",
        "threads=2,repeat=2": "different",
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_match", "'s.{round}' matches nothing in what it wrote: other"),
        ("only_inputs", "'*.txt' matches nothing"),
        ("empty", "only empty files or attributes"),
        ("empty_checkpoints", "the checkpoints hold no values"),
        ("all_ignored", "nothing was compared"),
    ],
)
def test_nothing_to_compare_is_an_error(project, name, message):
    result = project.result(name)
    assert (result["verdict"], result["gate"]["exit"]) == ("error", 2)
    assert message in errors(result)
    assert not project.passed(name)


def test_an_expected_difference_passes_only_while_it_holds(project):
    assert verdicts(project.result("known")) == {"v=same": "identical", "v=two": "different"}
    assert project.passed("known")
    assert project.result("mended")["verdict"] == "identical"
    assert not project.passed("mended")
    assert "no longer differs" in project.last.stdout


def test_before_and_after_stay_out_of_the_comparison_and_the_timing(project):
    result = project.result("converted")
    assert result["verdict"] == "identical"
    assert run_of(result)["seconds"] < 2
    assert "printed to 5 significant digits, agree in every printed digit" in project.page(
        "converted"
    )


def test_each_case_is_compared_only_with_itself(project):
    result = project.result("suite")
    assert [(c["case"], c["verdict"]) for c in result["comparisons"]] == [
        ("deck.txt", "identical"),
        ("other.txt", "identical"),
    ]
    assert project.result("suite/other.txt")["case"] == "other.txt"
    assert 'href="other.txt/report.html"' in project.page("suite")
    assert "suite / other.txt" in project.page("suite/other.txt")


def test_a_layout_and_its_threads_reach_the_program_whatever_the_cores(project):
    result = project.result("grid")
    assert (project / run_of(result, layout="2x2")["folder"] / "work/out").read_text() == "0 7 7\n"
    assert any("ranks=4 is unconfirmed" in warning for warning in result["warnings"])
    assert any("second thread was never seen" in warning for warning in result["warnings"])


def test_reports_hold_only_chosen_variables(project):
    assert run_of(project.result("secrets"))["environment"]["MODE"] == "fast"
    for name in ("result.json", "report.html", "junit.xml"):
        text = (project / "results/secrets" / name).read_text()
        assert "hunter2" not in text
        assert "private1" not in text


def test_diffs_need_no_runs(project):
    assert [project.result(name)["verdict"] for name in ("same", "apart")] == [
        "identical",
        "different",
    ]
    assert (project.passed("same"), project.passed("apart")) == (True, False)


def test_every_report_is_written_before_the_gate_fails(project):
    overview = (project / "results/report.html").read_text()
    assert 'href="apart/report.html"' in overview
    assert not project.passed()
    assert project.last.stdout.splitlines()[-1].endswith("results/report.html")


def test_results_fit_their_schema(project):
    paths = list((project / "results").glob("**/result.json"))
    assert len(paths) > 20
    for path in paths:
        check_result(path)


RECORDS = """
import sys, adios2, netCDF4, numpy as np
fault = float(sys.argv[1])
with netCDF4.Dataset("history.nc", "w") as file:
    file.createDimension("time", None), file.createDimension("x", 3)
    file.createVariable("x", "f8", ("x",))[:] = [10, 20, 30]
    file.createVariable("depth", "f8", ("x",))[:] = fault
    file.createVariable("T", "f8", ("x", "time"))[:] = np.outer([0, 0, fault], [0, 0, 1, 1])
with adios2.Stream("out.bp", "w") as stream:
    for step, _ in enumerate(stream.steps(3)):
        stream.write("u", np.array([1, fault * step]), [2], [0], [2])
"""


@pytest.mark.long
def test_rounds_along_a_dimension_or_steps_and_in_pieces(tmp_path):
    pytest.importorskip("adios2"), pytest.importorskip("netCDF4")
    config = """
    audits:
      netcdf: &records
        command: python records.py {v}
        inputs: records.py
        checkpoints: {file: history.nc, along: time}
        vary: {v: [1, 2]}
        repeats: 1
      adios: {<<: *records, checkpoints: {file: out.bp, along: step}}
      mistyped: {<<: *records, checkpoints: {file: history.nc, along: tiem}}
      pieces:
        <<: *records
        command: for r in 1 2; do seq 0.5 3.5 | split -d -l $(( 4 / {v} )) - u.$r.; done
        checkpoints: "u.{round}.{rank}"
        rules: [{stitch: "u.{round}.{rank}"}]
    """
    project = Project(tmp_path, config, records__py=RECORDS)
    assert project.quick_audit() == 1
    (found,) = project.result("netcdf")["comparisons"]
    assert [(part["round"], [f["path"] for f in part["findings"]]) for part in found["rounds"]] == [
        (0, []),
        (1, []),
        (2, ["history.nc/T"]),
        (3, ["history.nc/T"]),
        (None, ["history.nc/depth"]),
    ]
    assert "x=30" in found["first_failure"]["label"]
    assert first(project, "adios") == (1, "out.bp/u")
    assert "has no dimension 'tiem'" in errors(project.result("mistyped"))
    assert (rounds(project, "pieces"), project.passed("pieces")) == ([1, 2], True)
