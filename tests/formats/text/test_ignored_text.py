"""The rule `ignore_text` sets aside what it captures, and nothing else."""

import pytest
from formats.written import differ
from helpers import reasons

import reprokit

TIMES = r"^\s*solver\s*:\s*(.+?) CPU\s+(.+?) WALL"


def notes(result):
    return [f.message for f in result.findings if f.verdict == "ignored"]


def failure(result):
    (finding,) = (f for f in result.findings if f.verdict == "different")
    return finding


@pytest.mark.parametrize(
    ("pattern", "line", "pieces"),
    [
        (TIMES, "solver : {0} CPU {0} WALL, energy {1}", ("0.5s", "1m 2.3s")),
        (r"on (.*):", "on {0}: energy {1}", ("Mon Dec  1", "Tue Dec 22")),
        (r"t=\s*(\S+)", "t={0} energy {1} t={0}", (" 9.5", "10.5")),
        (r"node\d+", "{0} has {1}", ("node7", "node12")),
        (r"took (\d+m )?(\d+s)", "took {0} for {1}", ("2s", "1m 2s")),
        (r"id=((\d*)x?);", "id={0}; {1}", ("", "12x")),
    ],
)
def test_the_rest_of_the_line_is_compared(tmp_path, pattern, line, pieces):
    diff = differ(tmp_path, ".log")
    one, other = (f"start\n{line}\n".format(piece, 1.5) for piece in pieces)
    result = diff(one, other, ignore_text=pattern)
    assert result.verdict == "identical"
    assert all("set aside by ignore_text" in note for note in notes(result))
    assert notes(result)
    worst = failure(diff(one, other.replace("1.5", "1.6"), ignore_text=pattern)).worst[0]
    assert (worst.label, worst.line) == ("line 2", one.splitlines()[1])


def test_a_line_that_matches_on_one_side_only_differs(tmp_path):
    result = differ(tmp_path, ".log")("took 3 s\n", "took ages\n", ignore_text=r"took (\d+)")
    assert failure(result).worst[0].reference == "took 3 s"


@pytest.mark.parametrize(("suffix", "gap"), [(".txt", " "), (".txt", "\t"), (".csv", ",")])
def test_a_captured_cell_leaves_the_table_whole(tmp_path, suffix, gap):
    def table(clock, wall, last=2.5):
        rows = [("clock", "step", "e", "wall"), (clock, 1, 1.5, wall), (clock, 2, last, wall)]
        return "".join(gap.join(map(str, row)) + "\n" for row in rows)

    diff = differ(tmp_path, suffix)
    rules = {"ignore_text": [r"^\d+:\d+", r"\.5[\s,](.+)$"]}
    result = diff(table("9:59", "0.5s"), table("10:00", "1m 2s"), **rules)
    assert (result.verdict, result.warnings) == ("identical", [])
    (note,) = notes(result)
    assert note.startswith("4 pieces of text set aside by ignore_text ('")
    result = diff(table("9:59", "0.5s"), table("10:00", "1m 2s", 3.5), **rules)
    assert (failure(result).path, failure(result).worst[0].label) == ("e", "line 3")


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_strings_of_documents(tmp_path, suffix):
    def document(host, word="done"):
        return f'{{"note": "{word} on {host}", "log": ["on {host}", "x"], "n": 1}}'

    diff = differ(tmp_path, suffix)
    result = diff(document("a1"), document("b 22"), ignore_text="on (.*)")
    assert (result.verdict, len(notes(result))) == ("identical", 2)
    result = diff(document("a1"), document("b 22", "failed"), ignore_text="on (.*)")
    assert reasons(result) == {"note": "values"}


def test_strings_of_json_lines_that_are_read_as_text(tmp_path):
    lines = ('{"host": "a1"}\n', '{"host": "b2"}\n')
    result = differ(tmp_path, ".jsonl")(*lines, reader="text", ignore_text=r'"host": "(\w+)"')
    assert result.verdict == "identical"


@pytest.mark.parametrize("length", [3, 3000])
def test_the_lines_that_are_set_aside_are_named_with_their_rules(tmp_path, length):
    for name in "ab":
        lines = [f"step {i} has energy 1.5\n" for i in range(length)]
        (tmp_path / name).write_text(
            "".join([*lines, f"host {name}\n", "done\n", f"took {name}\n"])
        )
    result = reprokit.diff(tmp_path / "a", tmp_path / "b", ignore_lines=["^took", "^host", "^no"])
    where = f"'^host' at {length + 1}; '^took' at {length + 3}"
    assert notes(result) == [f"2 lines set aside by ignore_lines ({where})"]
