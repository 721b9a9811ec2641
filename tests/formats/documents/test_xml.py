"""XML is compared by its names, and no two documents that differ in them meet."""

import itertools
import random

import pytest
from formats.written import differ, hashes, refusal, write
from helpers import reasons, sole

import reprokit

RUN = """<?xml version="1.0"?>
<run code="md">
  <step n="1"><atom>0 0.5</atom><atom>1 1.5</atom><e>-7.25</e></step>
  <step n="2"><atom>0 0.6</atom><atom>1 1.6</atom><e>-7.5</e><note>slow</note></step>
  <i name="wall">3.5</i><i name="gap">1.25 eV</i>
</run>
"""


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".xml")


@pytest.mark.parametrize(
    ("old", "new", "place", "label"),
    [
        ("1 1.6", "1 1.7", "run/step/atom", "line 4"),
        ("-7.25", "-7.26", "run/step/e", "line 3"),
        ('n="2"', 'n="3"', "run/step@n", "line 4"),
        ("slow", "fast", "run/step/note", "line 4"),
        ('"md"', '"mc"', "run@code", "line 2"),
        ("3.5", "3.6", "run/i/wall", "line 5"),
        ("1.25 eV", "1.26 eV", "run/i/gap", "line 5"),
    ],
)
def test_a_fault_is_found_at_its_place(diff, old, new, place, label):
    finding = sole(diff(RUN, RUN.replace(old, new)))
    assert (finding.path, finding.verdict, finding.worst[0].label) == (place, "different", label)
    assert diff(RUN, RUN.replace(old, new), atol=0.2).passed == ("." in old)


def test_repeated_elements_are_axes(diff):
    assert sole(diff(RUN, RUN.replace("0 0.6", "0 0.7"))).worst[0].index == (1, 0, 1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('<r a="1" b="x"><e/></r>', "<r b='x'\n a='1'>\n <e> </e>\n</r>"),
        ("<r>1.0 2\n3</r>", "<r>1.00\n2 3e0</r>"),
        ("<r>a &lt; &#66;</r>", "<r><![CDATA[a < B]]></r>"),
        ('<a:r xmlns:a="u" a:k="1"><a:e/></a:r>', '<r xmlns="u" xmlns:b="u" b:k="1"><e/></r>'),
        ("<r><a/><b/></r>", "<r><b/><a/></r>"),
    ],
)
def test_what_only_concerns_spelling_does_not_count(diff, one, other):
    assert diff(one, other).verdict == "identical"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('<r xmlns="u"/>', '<r xmlns="v"/>'),
        ('<r xmlns:a="u" a:k="1"/>', '<r xmlns:a="v" a:k="1"/>'),
        ('<r xmlns:a="u" a:k="1" k="2"/>', '<r xmlns:a="u" a:k="2" k="2"/>'),
        ("<r>one <b>x</b> two</r>", "<r>one two <b>x</b></r>"),
        ("<r><a/><b/><a/></r>", "<r><a/><a/><b/></r>"),
        ("<?style a?><r/>", "<?style b?><r/>"),
        ('<!DOCTYPE r SYSTEM "a.dtd"><r/>', '<!DOCTYPE r SYSTEM "b.dtd"><r/>'),
        ("<r><a>1</a><a>2</a></r>", "<r><a>1 2</a></r>"),
        ("<r><a>1 2</a><a>3</a></r>", "<r><a>1</a><a>2 3</a></r>"),
        ('<r><i name="a"/><i name="b"/></r>', '<r><i name="b"/><i name="a"/></r>'),
    ],
)
def test_these_differ(diff, one, other):
    assert diff(one, other).verdict == "different"


def test_no_two_ways_to_nest_meet(tmp_path):
    rng = random.Random(0)

    def element(depth):
        attribute = rng.choice(["", "", "", ' k="1"'])
        children = [element(depth - 1) for _ in range(rng.randint(0, 2) if depth else 0)]
        return f"<a{attribute}>{''.join(children) or rng.choice(['', '1', '1 1', 'x 1'])}</a>"

    documents = {element(depth) for depth, _ in itertools.product((1, 2, 3), range(150))}
    seen = {hashes(write(tmp_path, document, ".xml")) for document in documents}
    assert len(seen) == len(documents) > 150


def test_comments_are_listed(diff):
    result = diff("<r><!-- Monday -->1</r>", "<r>1<!-- Tuesday --></r>")
    assert (result.verdict, sole(result).message) == ("identical", "1 comment")


def test_text_that_is_ignored(diff):
    sides = [f'<r on="{day}"><e>{day}: 1.5 eV</e></r>' for day in ("Mon 1", "Tue 22 Dec")]
    pattern = "^((?:Mon|Tue)[^:]*)"
    assert diff(*sides, ignore_text=pattern).verdict == "identical"
    wrong = diff(sides[0], sides[1].replace("1.5", "1.6"), ignore_text=pattern)
    assert reasons(wrong) == {"r/e": "values"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RUN[:-8], "not valid XML"),
        ("", "not valid XML"),
        ("<r/><r/>", "not valid XML"),
        ("<r>&e;</r>", "not valid XML"),
        ('<!DOCTYPE r [<!ENTITY e "1">]><r/>', "never expanded"),
        ('<!DOCTYPE r SYSTEM "r.dtd"><r a="&e;"/>', "never expanded"),
        ("<a>" * 300 + "</a>" * 300, "levels deep"),
    ],
)
def test_what_cannot_be_read_is_an_error_on_both_sides_alike(diff, text, cause):
    assert cause in refusal(diff(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_the_encoding_does_not_count(tmp_path, encoding):
    text = RUN.replace("slow", "Ångström")
    assert differ(tmp_path, ".out")(text, text.replace("\n", "\r\n").encode(encoding)).passed


def test_a_key_is_refused_since_it_would_leave_the_attributes_behind(diff):
    sides = [f'<r><a k="x"><id>{i}</id></a><a k="y"><id>{1 - i}</id></a></r>' for i in (0, 1)]
    assert reasons(diff(*sides, key="id")) == {".": "unmet_rule", "r/a/id": "values"}


def test_rules_for_its_text_keep_their_meaning(tmp_path, diff):
    other = RUN.replace("3.5", "3.6")
    assert diff(RUN, other, ignore_lines="wall").verdict == "identical"
    result = diff(RUN, other, rules=[{"match": "/text", "atol": 0.2}])
    assert (result.verdict, sole(result).path) == ("close", "text")
    assert "`reader: xml`" in result.warnings[0]
    paths = [f"{write(tmp_path, text, '.xml')}::/text" for text in (RUN, other)]
    assert reprokit.diff(*paths, atol=0.2).verdict == "close"
    assert reasons(diff(RUN, other, ignore="text", reader="xml")) == {"run/i/wall": "values"}
