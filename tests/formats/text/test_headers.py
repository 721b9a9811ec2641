"""Headers with commas, with units below them, and from each rank."""

import pytest
from formats.written import differ
from helpers import reasons, sole

ROWS = "0 1.5 {}\n1 1.6 2.6\n"
HEADERS = [
    "t, Fx, Mx\n",
    "# t,Fx,Mx\n",
    "time step, force (x, y), Mx\n",
    "t Fx Mx\n(s) (N) (N-m)\n",
    "# t, Fx, Mx\n# [s], [N], [N m]\n-----------\n",
    "t Fx Mx\n  (N) (N m)\n",
    "t Fx Mx\ns kN N-m\n",
    "t Fx Mx\n- N N\n",
    " loads (Fx,Mx) for set TIP and time 0.1E+01\n\n",
]


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".out")


@pytest.mark.parametrize("header", HEADERS)
def test_the_columns_get_their_names(diff, header):
    sides = header + ROWS.format(2.5), header + ROWS.format(2.51)
    assert reasons(diff(*sides)) == {"Mx": "values"}
    assert diff(*sides, rules=[{"match": "Mx", "rtol": 0.1}]).verdict == "close"


@pytest.mark.parametrize("units", ["(s) (N) ({})", "s kN {}"])
def test_units_are_compared(diff, units):
    sides = (f"t Fx Mx\n{units.format(unit)}\n{ROWS.format(2.5)}" for unit in ("J", "kJ"))
    assert reasons(diff(*sides)) == {"text": "text"}


@pytest.mark.parametrize(
    ("header", "first", "last"),
    [("# t,Fx,Mx\n", "column 1", "column 3"), ("t, Fx, Mx,\n", "t,", "Mx,")],
)
def test_rules_may_give_the_names_of_the_first_release(diff, header, first, last):
    sides = header + ROWS.format(2.5), header + "1 1.6 2.6\n0 1.5 2.51\n"
    assert reasons(diff(*sides, key=first)) == {"Mx": "values"}
    assert diff(*sides, key=first, ignore=last).verdict == "identical"
    assert diff(*sides, key=first, only=last, rtol=0.1).verdict == "close"


@pytest.mark.parametrize(
    ("suffix", "header", "gap"),
    [
        (".txt", "id x\n", " "),
        (".txt", "id, x\n(-) (m)\n-------\n", " "),
        (".csv", "id,x\n", ","),
        (".csv", "id,x\n(-),(m)\n", ","),
    ],
)
def test_a_header_from_each_rank(tmp_path, suffix, header, gap):
    def written(*ranks, last=0.5):
        rows = ("".join(f"{i}{gap}{i + (last if i == 4 else 0.5)}\n" for i in ids) for ids in ranks)
        return "".join(header + part for part in rows)

    diff, serial = differ(tmp_path, suffix), written(range(5))
    result = diff(serial, written([2, 3], [], [4], [0, 1]), key="id")
    assert (result.verdict, sole(result).message) == ("identical", "3 repeats of a table's header")
    assert diff(serial, written([0, 1], [2, 3, 4], [])).verdict == "identical"
    assert reasons(diff(serial, written([3, 4], [0, 1, 2], last=0.6), key="id")) == {"x": "values"}
    assert reasons(diff(serial, written([3, 4], [0, 1]), key="id")) == {"id": "key"}


def test_columns_meet_by_position_where_the_words_above_them_vary(diff):
    sides = [f"on {host}, all well, go\n{ROWS.format(x)}" for host, x in (("a", 2.5), ("b", 2.6))]
    assert reasons(diff(*sides, ignore="text")) == {"column 3": "values"}
    assert diff(*sides, ignore=["text", "go"]).verdict == "identical"


@pytest.mark.parametrize("header", HEADERS)
def test_the_names_hold_for_lines_in_any_order(diff, header):
    sides = header + ROWS.format(2.5), header + "1 1.6 2.6\n0 1.5 2.51\n"
    assert reasons(diff(*sides, unordered=True)) == {"Mx": "values"}


@pytest.mark.parametrize(("suffix", "gap"), [(".txt", " "), (".csv", ",")])
def test_a_doubled_header_is_a_rank_without_rows_only_under_a_key(tmp_path, suffix, gap):
    diff, header, row = differ(tmp_path, suffix), f"id{gap}x\n", f"0{gap}0.5\n"
    assert diff(header + row, 2 * header + row, key="id").verdict == "identical"
    assert diff(header + row, 2 * header + row).verdict == "different"


def test_tables_stay_apart_where_rules_count_them_or_scale_by_them(diff):
    sides = [f"n e\n1 1e9\n2 2e9\nn e\n1 {x}\n2 2e-9\n" for x in ("1e-9", "5e-9")]
    assert reasons(diff(*sides, scaled=1e-6)) == {"table 2/e": "values"}
    assert diff(*sides, ignore="table 2").verdict == "identical"


def test_a_row_of_words_like_the_header_is_data(tmp_path):
    assert not differ(tmp_path, ".csv")("a,b\nx,y\na,b\n", "a,b\nx,y\n").passed
