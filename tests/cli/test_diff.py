"""`reprokit diff` and its four kinds of report."""

import json
import os
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import check_result

from reprokit.cli import main

REPORTS = ["--json", "r.json", "--html", "r.html", "--junit", "r.xml"]


@pytest.fixture(autouse=True)
def sides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.arange(12.0).reshape(3, 4)
    np.savez("a.npz", T=values, p=values)
    np.savez("b.npz", T=values + 1e-6 * (values == 6), p=values)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("arguments", "verdict", "status", "outcomes"),
    [
        ("a.npz a.npz", "identical", 0, ("0", "0")),
        ("a.npz b.npz --rtol 1e-6", "close", 0, ("0", "0")),
        ("a.npz b.npz --ignore T", "identical", 0, ("0", "0")),
        ("a.npz::/p b.npz::/p", "identical", 0, ("0", "0")),
        ("a.npz b.npz --rtol 1e-7", "different", 1, ("1", "0")),
        ("a.npz absent.npz", "error", 2, ("0", "1")),
        ("a.npz a.npz --only absent", "error", 2, ("0", "2")),
    ],
)
def test_all_reports_agree_with_the_exit_status(
    tmp_path, capsys, arguments, verdict, status, outcomes
):
    assert main(["diff", *arguments.split(), *REPORTS]) == status
    assert capsys.readouterr().out.splitlines()[-1].startswith(verdict)
    assert check_result(tmp_path / "r.json")["verdict"] == verdict
    suites = ElementTree.parse("r.xml").getroot()
    assert (suites.get("failures"), suites.get("errors")) == outcomes
    assert verdict in Page(tmp_path / "r.html").text


def test_it_says_where(capsys):
    main(["diff", "a.npz", "b.npz"])
    assert "worst at [1, 2]: 6.0 against 6.000001" in capsys.readouterr().out


def test_a_file_of_rules_overrides_the_flags(tmp_path):
    (tmp_path / "rules.yaml").write_text("- {match: T, rtol: 1e-9}")
    assert main(["diff", "a.npz", "b.npz", "--rtol", "1", "--rules", "rules.yaml"]) == 1


@pytest.mark.parametrize("options", ["--rtol=-1", "--rtol much", "--rules absent.yaml"])
def test_bad_usage_leaves_no_earlier_pass(tmp_path, capsys, options):
    assert main(["diff", "a.npz", "a.npz", *REPORTS]) == 0
    assert main(["diff", "a.npz", "a.npz", *REPORTS, *options.split()]) == 2
    assert "Traceback" not in capsys.readouterr().err
    assert check_result(tmp_path / "r.json")["verdict"] == "error"


@pytest.mark.parametrize("options", ["--rtoll 1e-9", "--jobs 0", "c.npz"])
def test_a_mistyped_line_leaves_no_earlier_pass(tmp_path, options):
    assert main(["diff", "a.npz", "a.npz", *REPORTS]) == 0
    with pytest.raises(SystemExit, match="2"):
        main(["diff", *options.split(), "a.npz::/T", "a.npz::/T", *REPORTS])
    assert check_result(tmp_path / "r.json")["verdict"] == "error"
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    "line",
    [
        "--json a.npz b.npz",
        "-d 1e-9 --json a.npz b.npz",
        "-x a.npz b.npz --json a.npz",
        "--json a.npz b.npz --rules b.npz",
        "b.npz b.npz --json a.npz --help",
    ],
)
def test_a_mistyped_line_replaces_no_input(tmp_path, line):
    before = (tmp_path / "a.npz").read_bytes()
    with pytest.raises(SystemExit):
        main(["diff", *line.split()])
    assert (tmp_path / "a.npz").read_bytes() == before


def test_a_diff_that_is_killed_leaves_no_earlier_pass(tmp_path):
    assert main(["diff", "a.npz", "a.npz", *REPORTS]) == 0
    os.mkfifo("rules.yaml")
    line = ["reprokit", "diff", "a.npz", "a.npz", *REPORTS, "--rules", "rules.yaml"]
    with subprocess.Popen(line) as diff, open("rules.yaml", "w"):  # once it is at work
        diff.kill()
    assert check_result(tmp_path / "r.json")["verdict"] == "error"
    assert "has not finished" in Page(tmp_path / "r.html").text


@pytest.mark.parametrize("line", ["diff a.npz b.npz", "report r.json"])
@pytest.mark.parametrize("mode", "aw")
def test_a_report_on_standard_output_stands_alone_and_adds_to_a_log(tmp_path, line, mode):
    main(["diff", "a.npz", "b.npz", *REPORTS])
    with open("job.log", mode) as log:
        print("before", file=log, flush=True)
        words = ["reprokit", *line.split(), "--json", "/dev/stdout"]
        ended = subprocess.run(words, stdout=log, stderr=subprocess.PIPE, text=True)
        print("after", file=log)
    first, *result, last = (tmp_path / "job.log").read_text().splitlines()
    assert (first, json.loads("".join(result))["verdict"], last) == ("before", "different", "after")
    assert "worst at [1, 2]" in ended.stderr


def test_a_report_never_replaces_an_input(tmp_path):
    before = (tmp_path / "b.npz").read_bytes()
    assert main(["diff", "a.npz", "b.npz", "--json", "b.npz"]) == 2
    assert (tmp_path / "b.npz").read_bytes() == before


def test_names_and_values_stay_text(tmp_path, capsys):
    markup = '<video src="x"></video>]]>{{ 7 * 7 }}[bold]'
    for side in "ab":
        content = {f"{markup}\x1b[2J\0\ud800": f"{side}{markup}\x1b[2J"}
        (tmp_path / f"{side}.json").write_text(json.dumps(content))
    assert main(["diff", "a.json", "b.json", *REPORTS]) == 1
    page = Page(tmp_path / "r.html")
    assert "video" not in page.tags
    assert [link for link in page.links if not link.startswith(("#", "data:"))] == []
    junit = "".join(ElementTree.parse("r.xml").getroot().itertext())
    for text in (capsys.readouterr().out, page.text, junit):
        assert f"b{markup}\\x1b[2J" in text
        assert "\x1b" not in text
