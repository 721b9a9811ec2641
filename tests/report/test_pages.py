"""The pages, in a real Chromium."""

import base64
import json
import shutil

import numpy as np
import pytest
from helpers import check_result, needs, sole
from playwright.sync_api import sync_playwright
from projects import Project

import reprokit
from reprokit.report import html, markdown, results

pytestmark = needs("chromium")

MARKUP = '</script><img src=x onerror="document.title=1">|`[a](b) @all \x1b[31m'
PROGRAM = """
    import sys, numpy as np
    for round in range(6):
        u = np.add.outer(np.arange(300.0), np.arange(200)) + 1
        v, faulty = np.linspace(1, 2, 5000), sys.argv[1] == "new"
        u *= 1 + 2e-16 * faulty
        u[123, 45] += faulty and round >= 3
        v[777] += faulty and round >= 4
        np.savez(f"s.{round}.npz", u=u, v=v, clock=np.random.random())
    open("notes.log", "w").write("unread")
"""
CONFIG = """
    audits:
      plate:
        command: python run.py {version}
        inputs: [run.py]
        checkpoints: "s.{round}.npz"
        env: {FLAVOUR: "{version}"}
        vary: {version: [old, same, new]}
        repeats: 1
        rules: [{rtol: 1e-12}, {match: clock, ignore: it is the time of day}]
"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a result's JSON. Nothing may be fetched, and nothing may go wrong."""
    problems = []

    def show(result, **options):
        (path := tmp_path / "page.html").write_text(html.render(results.from_json(result)))
        assert path.stat().st_size < 5e6
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 700}, **options})
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda x: x.url.startswith(("data:", path.as_uri())) or problems.append(x.url),
        )
        page.goto(path.as_uri())
        return page

    yield show
    assert problems == []
    for context in browser.contexts:
        context.close()


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("audit"), CONFIG, run__py=PROGRAM)
    assert project.quick_audit() == 1
    return check_result(project / "results/plate/result.json")


def places(page):
    return page.locator("#index tbody code").all_inner_texts()


def test_an_audit_answers_first_and_then_shows_why(show, audit):
    page = show(audit)
    answer = page.locator("h1")
    for words in (
        "does not reproduce",
        "at round 3, in s.3.npz/u",
        "version=new",
        "look for a bug",
    ):
        assert words in answer.inner_text()
    assert answer.bounding_box()["y"] + answer.bounding_box()["height"] < 350
    matrix, spread = page.locator("table.map").all()

    def cells(table, row):
        return (
            table.locator("tr")
            .nth(row)
            .locator("rect")
            .evaluate_all(
                "all => all.map(cell => [cell.classList[0], cell.getAttribute('height')].join())"
            )
        )

    assert cells(matrix, 1) == ["close,10"] * 3 + ["different,20"] * 3
    assert cells(matrix, 2) == ["identical,4"] * 6
    assert spread.locator("code").all_inner_texts() == ["s.*.npz/u", "s.*.npz/v"]
    assert cells(spread, 2) == ["different,20"] * 2
    assert page.locator(".curve > svg .allowed").count() == 1
    assert page.locator(".numbers td").first.inner_text() == "[123, 45]"
    assert (
        page.locator(".plane img").evaluate_all("all => all.map(x => x.naturalWidth)") == [72] * 3
    )
    text = page.locator("main").text_content()
    for words in ("it is the time of day", "s.*.npz/clock", "notes.log", "FLAVOUR", "again.sh"):
        assert words in text


def test_one_bad_cell_in_millions_is_seen(show):
    reference = np.zeros((3, 2000, 1500), "f4")
    candidate = reference + np.float32(1e-9)
    candidate[1, 1999, 750] = -1
    result = reprokit.diff(reference, candidate, atol=1e-6)
    picture = sole(result).picture
    assert (picture["axes"], picture["through"], picture["spot"]) == (
        [1, 2],
        (1, 1999, 750),
        [71, 36],
    )
    dark = (
        show(result.to_json())
        .locator(".plane img")
        .last.evaluate(
            """image => {
            const drawing = new OffscreenCanvas(72, 72).getContext("2d");
            drawing.drawImage(image, 0, 0);
            const red = drawing.getImageData(0, 0, 72, 72).data.filter((_, i) => i % 4 == 0);
            return [...red.keys()].filter(i => red[i] < 100);
        }"""
        )
    )
    assert dark == [71 * 72 + 36]


def test_a_curve_keeps_a_small_failure_and_a_nan_among_larger_errors(show):
    reference = np.where(np.arange(900_000) % 2, 1e9, 1.0)
    candidate = reference * (1 + 1e-7)
    candidate[600_000] = 2
    picture = sole(reprokit.diff(reference, candidate, rtol=1e-6)).picture
    assert np.frombuffer(base64.b64decode(picture["pixels"][0]), "u1").argmin() == 213
    candidate[[5, 899_999]] = np.nan
    page = show(reprokit.diff(reference, candidate, rtol=1e-6).to_json())
    assert page.locator(".trace .blank").nth(1).get_attribute("d").count("M") == 2


def test_twenty_thousand_failures_can_be_searched_by_keyboard(show):
    one = reprokit.diff(
        {"x": np.ones(9), "near": 1.0}, {"x": np.arange(9.0), "near": 1 + 1e-15}, rtol=1e-9
    )
    result = one.to_json()
    near, failing = result["findings"]
    del failing["picture"]
    result["findings"] = [near] + [
        failing | {"path": f"run{i // 1000}/block{i // 50 % 20}/variable{i}", "scaled": 1 + i}
        for i in range(20_000)
    ]
    page = show(result)
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    assert (len(places(page)), places(page)[0]) == (25, "run19/block19/variable19999")
    page.keyboard.press("/")
    page.keyboard.type("RUN0/ variable7")
    assert page.locator("output").inner_text() == "25 of 111"
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert places(page)[-1] == "run0/block0/variable7"
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Verdict").select_option("close")
    assert places(page) == ["near"]


def test_many_comparisons_of_a_thousand_rounds_stay_small(show, audit):
    (faulty,) = (x for x in audit["comparisons"] if x["first_failure"])
    rounds = [faulty["rounds"][3 if i == 617 else 0] | {"round": i} for i in range(1000)]
    many = [faulty | {"varies": {"n": n}, "rounds": rounds} for n in range(30)]
    page = show(audit | {"comparisons": many, "runs": audit["runs"] * 100})
    assert page.evaluate("document.querySelectorAll('*').length") < 30_000
    assert page.locator("table.map rect.different title").first.text_content().startswith("617:")
    assert page.locator(".curve").first.locator(".mark.different").count() == 1
    page.get_by_role("link", name="n=3 against").press("Enter")
    page.wait_for_selector("#comparison-4[open]")


def test_long_names_do_not_burst_the_page(show):
    names = [f"{i}" + "é" * 2000 for i in range(3000)]
    page = show(reprokit.diff(dict.fromkeys(names, "a"), {}).to_json())
    assert "can be searched here" in page.locator("#index").inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_and_fits_a_phone(show, audit, scheme):
    page = show(audit, color_scheme=scheme, viewport={"width": 400, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    colours = page.evaluate(
        """[...document.querySelectorAll("main *, footer")].filter(x => x.textContent).map(x => {
            let behind = x;
            const clear = x => getComputedStyle(x).backgroundColor == "rgba(0, 0, 0, 0)";
            while (clear(behind)) behind = behind.parentElement;
            return [getComputedStyle(x).color, getComputedStyle(behind).backgroundColor];
        }).map(pair => pair.map(colour => colour.match(/\\d+/g).slice(0, 3).map(Number)))"""
    )
    light = (((np.array(colours) / 255 + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722] + 0.05
    assert (light.max(axis=1) / light.min(axis=1)).min() >= 4.5
    assert (light[0, 0] > light[0, 1]) == (scheme == "dark")


def test_it_reads_without_scripts(show, audit):
    page = show(audit, java_script_enabled=False)
    assert places(page)[:2] == ["s.3.npz/u", "s.4.npz/v"]
    assert page.get_by_role("searchbox").count() == 0


def test_names_and_logs_stay_text(show, audit):
    from markdown_it import MarkdownIt

    text = json.dumps(audit)
    for word in ("npz/u", "version", "FLAVOUR", "notes.log", "time of day", "plate"):
        text = text.replace(word, word + json.dumps(MARKUP)[1:-1])
    steps = [reprokit.Step(MARKUP, ["x"], [MARKUP], MARKUP)]
    backends = [lambda *_, y=y: {MARKUP: y} for y in (1.0, 2.0)]
    for result in (
        json.loads(text),
        reprokit.diff({MARKUP: MARKUP}, {MARKUP: "other"}).to_json(),
        reprokit.compare_layers(*backends, {"x": 0}, model=steps).to_json(),
    ):
        page = show(result)
        assert (page.locator("img[src=x], script[src]").count(), page.title() != "1") == (0, True)
        assert "<img src=x" in places(page)[0]
        assert "\x1b" not in page.content()
        summary = markdown.render(results.from_json(result))
        page.set_content(MarkdownIt("gfm-like", {"linkify": False}).render(summary))
        assert page.locator("img, a, script").count() == 0
        assert "<img src=x" in page.locator("td").first.inner_text()
        page.locator("code").evaluate_all("all => all.forEach(code => code.remove())")
        assert "@all" not in page.inner_text("body")


def test_layers_and_gradients_have_views_of_their_own(show):
    steps = [reprokit.Step(f"s{i}", [f"v{i}"], [f"v{i + 1}"]) for i in range(5)]

    def backend(fault):
        def run(steps, values, wanted):
            for step in steps:
                values[step.outputs[0]] = values[step.inputs[0]] + 1 + fault * (step.name == "s2")
            return values

        return run

    page = show(reprokit.compare_layers(backend(0), backend(1), {"v0": 0.0}, model=steps).to_json())
    assert "The culprit: s2" in page.locator("h1").inner_text()
    assert page.locator(".curve .mark.different title").text_content().startswith("s2")
    page = show(reprokit.check_grads(np.sin, 1.0, grad=np.cos).to_json())
    assert "order 2.0" in page.locator(".taylor figcaption").inner_text()


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    return places(page)


def test_a_search_finds_a_place_a_round_a_verdict_and_what_was_ignored(show, audit):
    page = show(audit)
    assert search(page, "s.4.npz/u,") == ["s.4.npz/u"]
    assert sorted(search(page, "round 4")) == ["s.4.npz/u", "s.4.npz/v"]
    assert len(search(page, "different")) == 5
    page.get_by_label("Verdict").select_option("ignored")
    assert search(page, "") == ["s.*.npz/clock", "notes.log"]


def test_a_link_opens_a_comparison_that_was_closed(show, audit):
    page = show(audit)
    for _ in range(2):
        page.get_by_role("link", name="version=new against").click()
        assert page.locator("#comparison-1[open]").count() == 1
        page.locator("#comparison-1 > summary").click()
        assert page.locator("#comparison-1[open]").count() == 0


def test_a_command_can_be_copied_and_names_its_folder(show, audit):
    page = show(audit, permissions=["clipboard-read", "clipboard-write"])
    page.locator("#runs + details > summary").click()
    command = page.locator("#runs + details .command").nth(1)
    command.get_by_role("button").click()
    command.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "python run.py old"
    assert command.locator("p").inner_text().endswith("/work")


def test_all_that_was_not_compared_is_listed(show):
    names = dict.fromkeys((f"clock{i}" for i in range(90)), 1)
    page = show(reprokit.diff(names | {"x": 1}, names | {"x": 1}, ignore="clock*").to_json())
    assert page.locator("#aside + dl code").count() == 90


def test_on_a_phone_numbers_are_whole_and_labels_legible(show, audit):
    page = show(audit, viewport={"width": 390, "height": 700})
    rights = "all => all.map(x => x.getBoundingClientRect().right)"
    assert max(page.locator(".numbers td, #index td").evaluate_all(rights)) <= 390
    heights = "all => all.map(x => x.getBoundingClientRect().height)"
    assert min(page.locator("#comparison-1 svg text").evaluate_all(heights)) >= 10


SUITE = """
    audits:
      suite:
        command: "[ {case}{way} != node2 ] || exit 3; for i in 1 2 3; do echo {value} > x.$i; done"
        checkpoints: x.{round}
        cases:
          case:
            ode: {value: "$i.{way}0001"}
            mode: {value: "$i.{way}0002"}
            node: {value: 1}
            ok: {value: 2}
        vary: {way: [1, 2]}
        repeats: 1
"""


def test_a_suite_is_a_grid_whose_pages_link_to_each_other(browser, tmp_path):
    project = Project(tmp_path, "audits: {earlier: {command: echo 1}}")
    assert project.quick_audit() == 0
    (project / "results/earlier/.made-by-reprokit").write_text("another config")
    project.write("audit.yaml", SUITE)
    assert project.quick_audit() == 1
    page = browser.new_page()
    page.goto((project / "results/report.html").as_uri())
    assert page.get_by_role("link").all_inner_texts() == ["suite", "earlier"]
    page.get_by_role("link", name="suite").click()
    assert "3 of 4 cases failed, with way=2" in page.locator("h1").inner_text()
    cells = page.locator("table.grid td .badge").all_inner_texts()
    assert cells == ["jump, round 1", "jump, round 1", "error", "identical"]
    assert len(search(page, "ode")) == 3
    page.locator("table.grid td .badge").first.click()
    assert page.locator("#comparison-1[open]").count() == 1
    page.go_back()
    page.wait_for_timeout(100)
    assert (page.get_by_role("searchbox").input_value(), len(places(page))) == ("ode", 3)
    page.get_by_role("link", name="node", exact=True).click()
    assert "exited with" in page.locator("h1").inner_text()
    page.get_by_role("link", name="All results").click()
    assert page.locator("h1").inner_text() == "1 of 1 failed."
    page.close()
