"""The HTML report, in the Chromium and the Firefox that are on PATH."""

import os
import shutil

import pytest
from helpers import ROOT, cli
from stored import MARKUP, result, store, tallies

from opwright.core.result import STATUSES, Culprit, ErrorMap, Inventory
from opwright.report.html import html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PROGRAMS = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    if not (program := PROGRAMS[request.param]):
        pytest.skip(f"needs {request.param} on PATH")
    with playwright.sync_playwright() as driver:
        if request.param == "chromium":
            launched = driver.chromium.launch(
                executable_path=program, args=OFFLINE.split(), chromium_sandbox=os.getuid() != 0
            )
        else:
            # This channel drives an ordinary Firefox, and not the one that Playwright patches.
            launched = driver.firefox.launch(channel="moz-firefox", executable_path=program, args=["--offline"])
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report of some folders. The page may log no error, and ask for nothing but itself."""
    is_chromium = browser.browser_type.name == "chromium"
    options = {"offline": True, "permissions": ["clipboard-read", "clipboard-write"]} if is_chromium else {}
    # An ordinary Firefox cannot be told to emulate these.
    options |= dict.fromkeys(
        () if is_chromium else ("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null"
    )
    context = browser.new_context(**options)
    page, file, seen = context.new_page(), tmp_path / "my report é.html", []
    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: seen.append(error))
    page.on("console", lambda message: seen.append(message.text))
    page.on("request", lambda request: seen.append(request.url.partition("#")[0]))

    def open_report(*folders):
        file.write_text(html(tallies(*folders)), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    open_report.is_chromium = is_chromium
    yield open_report
    context.close()
    assert set(seen) <= {file.as_uri(), "data:,"}


def ops(page):
    return page.locator("#matrix tbody th").all_text_contents()


def test_a_real_failure_opens_by_keyboard_with_its_script_and_its_picture(show, tmp_path):
    impl = f"{ROOT / 'tests' / 'runner' / 'kernels.py'}:drops_the_tail"
    query = "tanh[dtype=float32|float64,x=3|67,x.values=normal|positive]"
    run = cli("run", query, "--check", "values", "--impl", impl, cwd=tmp_path)
    page = show(run.folder)
    page.focus("#show")
    for key in ("Tab", "End", "Home", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#cell-title")).to_have_text("tanh, float64, on drops_the_tail on cpu")
    # 64 of the 67 elements are right, so only the last cells of 48 are marked.
    assert page.locator("svg .right").count() == 48
    assert [float(each.get_attribute("x")) > 44 * 16 for each in page.locator("svg .wrong").all()] == [True] * 2
    page.get_by_role("button", name="Copy the script").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    (script,) = (run.folder / "repros").iterdir()
    if show.is_chromium:
        assert page.evaluate("navigator.clipboard.readText()") == script.read_text()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the script").click()
        assert (
            download.value.suggested_filename == script.name and download.value.path().read_text() == script.read_text()
        )
    page.keyboard.press("Escape")
    expect(page.locator("#cell")).to_be_hidden()
    assert page.evaluate("document.activeElement.ariaLabel").startswith("tanh, float64")


def test_runs_stand_side_by_side_and_can_be_searched_and_filtered(show, tmp_path):
    inventory = Inventory(selected={"add": ["float32", "bool"]}, unselected=["topk"], core_aten=["aten.mm", "aten.cat"])
    same = [result(), result(op="aten.mm"), result(op="mul", check="grad", dtype="int64")]
    known = result("fail", op="mul", expected=True, reason="lanes swap", issue="https://example.org/12")
    page = show(
        store(tmp_path / "a", [*same, result(op="mul")], inventory),
        store(tmp_path / "b", [*same, known], inventory, backend="npu"),
    )
    assert ops(page) == ["mul", "add", "aten.mm"]
    assert page.locator("#matrix tbody tr").first.locator("td").all_text_contents() == list("✓K✓✓··")
    assert "add: bool" in page.inner_text("#never-run")
    assert page.inner_text("#core-table tbody").split() == [
        "native",
        "and",
        "right",
        "1",
        "1",
        "never",
        "run",
        "1",
        "1",
    ]
    page.select_option("#show", "differ")
    assert ops(page) == ["mul"]
    page.select_option("#check", "grad")
    expect(page.locator("#shown")).to_have_text("No operator matches.")
    page.select_option("#check", "")
    page.select_option("#show", "")
    page.select_option("#columns", "check")
    page.keyboard.press("/")
    page.keyboard.type("LANES")
    assert ops(page) == ["mul"]
    page.get_by_label("mul, values, npu: known").click()
    assert page.get_attribute("dialog a", "href") == known.issue and known.excuse in page.inner_text("dialog")


def test_every_status_has_a_mark_of_its_own(show, tmp_path):
    results = [*(result(status, op=status) for status in STATUSES), result(op="empty", empty=True)]
    assert len(set(show(store(tmp_path, results)).locator("#matrix td").all_text_contents())) == len(results)


def test_markup_stays_text(show, tmp_path):
    texts = dict.fromkeys(("op", "case", "cause", "message", "reason", "dtype"), MARKUP) | {"case": f"x={MARKUP}"}
    failure = result(
        "fail", **texts, expected=True, issue="javascript:document.title=1", repro="repros/add_values_1.py"
    )
    inventory = Inventory(selected={"__proto__": ["bool"]}, unselected=[MARKUP], core_aten=[MARKUP])
    page = show(store(tmp_path / "run", [failure], inventory, [MARKUP], backend=MARKUP, stale=[MARKUP]))
    assert ops(page) == [MARKUP, "__proto__"]
    page.locator("#matrix td.known").click()
    assert page.locator(".smallest .copyable pre").text_content() == MARKUP
    assert (page.locator("img, dialog a").count(), page.locator("script").count()) == (0, 2)


def test_a_long_list_is_drawn_as_the_keyboard_reaches_it(show, tmp_path):
    page = show(store(tmp_path / "run", [result(op=f"op{number:03}") for number in range(250)]))
    assert len(ops(page)) == 100
    page.focus("#matrix td")
    for _ in range(20):
        page.keyboard.press("PageDown")
    assert page.evaluate("document.activeElement.ariaLabel").startswith("op249")


def troubled_runs(tmp_path):
    """A crash, a timeout and a stale entry in one run, and another run that did not finish."""
    picture = ErrorMap((2,), ("09",), (0, 1))
    wide = {"case": "dtype=float32,x=2", "details": ("x  float32[2] = [1, 2]",), "smallest": ("x  float32[1] = [2]",)}
    half = {"case": "dtype=float16,x=7", "details": ("x  float16[7] = [41.5]",), "error_map": picture, "size": 7}
    words = "RuntimeError: " + "the operands disagree " * 60 + "at last"
    first = [
        result("fail", op="mul", **wide),
        result("fail", op="mul", dtype="float16", **half),
        result("crash", op="cat"),
        result("timeout", op="svd"),
        result("error", op="erf", cause=words[:110], message=words),
        result(op="exp", nearness=0.87),
        result(op="tan"),
        result("inconclusive", op="tan", case="x=4"),
        result(op="sin", check="dtypes"),
    ]
    return store(tmp_path / "a", first, stale=["known.toml:3: add"]), store(
        tmp_path / "b", [result(op="mul")], backend="npu", finished=False
    )


def test_the_address_holds_the_view_through_reloading_and_going_back(show, tmp_path):
    page = show(*troubled_runs(tmp_path))
    assert all(words in page.inner_text("#runs") for words in ("known.toml:3", "did not finish"))
    page.select_option("#columns", "check")
    page.select_option("#run", "1")
    page.fill("#search", "it is crash")
    page.get_by_label("cat, values, cpu: crash").click()
    page.reload()
    expect(page.locator("#cell h3")).to_contain_text("crash in values")
    assert (
        ops(page) == ["cat"]
        and page.input_value("#search") == "it is crash"
        and page.locator("#matrix td").count() == 2
    )
    page.evaluate("history.back()")
    expect(page.locator("#cell")).to_be_hidden()
    page.evaluate("history.back()")
    expect(page.locator("#search")).to_have_value("")
    page.get_by_label("svd, values, cpu: timeout").click()
    expect(page.locator("#cell h3")).to_contain_text("timeout in values")


def test_what_is_unproven_is_marked_and_listed_and_a_near_pass_shows(show, tmp_path):
    page = show(troubled_runs(tmp_path)[0])
    assert [page.get_by_label(f"{op}, float32").get_attribute("class") for op in ("tan", "sin", "exp")] == [
        "inconclusive",
        "unproven",
        "pass",
    ]
    assert "1 inconclusive" in page.inner_text("#left-unproven") and "87%" in page.inner_text("#near-bounds")
    page.get_by_label("exp, float32").click()
    expect(page.locator("#cell")).to_contain_text("the nearest used 87% of its bound")


def test_a_panel_says_whose_input_it_shows_and_cuts_no_message(show, tmp_path):
    page = show(troubled_runs(tmp_path)[0])
    for search in ("dtype=float16,x=7", "[41.5]"):
        page.fill("#search", search)
        assert ops(page) == ["mul"]
    page.get_by_label("mul, float16").click()
    assert "float16[7]" in page.inner_text(".case") and page.locator(".case svg").count() == 1
    assert page.inner_text(".smallest h4") == "The smallest input, reduced from another case, in float32"
    page.get_by_role("button", name="Close").click()
    page.fill("#search", "")
    page.get_by_label("erf, float32").click()
    assert page.inner_text("#cell h3").split()[-2] in ("the", "operands", "disagree") and "at last" in page.inner_text(
        ".case"
    )


def test_pairs_are_sorted_and_a_model_is_drawn(show, tmp_path):
    culprit = Culprit(("aten.mm.default", "aten.gelu.default"), results=("float32[2]",) * 2, feeds=((), (0,)))
    outputs = {"check": "outputs", "case": ""}
    results = [
        result(op="a", nearness=0.4, **outputs),
        result(op="a", check="outputs", case="x0.dim0=9", axis="sizes"),
        result("fail", op="b", culprit=culprit, modules=("layers.0.mlp", "layers.1.mlp"), **outputs),
    ]
    page = show(store(tmp_path / "run", results, pairs={"a": ("a.py", "c.py"), "b": ("b.py", None)}))
    assert "x0.dim0 9" in page.text_content(".axes >> nth=0") and "fail it is fail, from mm, gelu" in page.inner_text(
        "#module-trees"
    )
    for _ in range(2):
        page.get_by_role("button", name="Verdict").click()
    page.reload()
    assert page.locator(".sortable > tbody > tr > th").all_text_contents() == ["b", "a"]
    page.get_by_label("b, float32").click()
    assert (page.locator("svg .node").count(), page.locator("svg .edge").count()) == (2, 1)


def test_nothing_overflows_a_phone(show, tmp_path):
    page = show(*troubled_runs(tmp_path))
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_label("mul, float16, cpu").click()
    widths = page.evaluate("['html', '#cell', '#runs'].map((name) => document.querySelector(name).scrollWidth)")
    assert max(widths) <= 360


def pairs_of_each_kind(tmp_path):
    def on(op, axis, status="pass", binding=True, **fields):
        fields |= {} if binding else {"expected": True, "reason": f"the axis `{axis}` does not bind"}
        return result(status, op, "draw=1", "outputs", axis=axis, binding=binding, **fields)

    results = [
        *(on(op, "", nearness=0.5) for op in ("right", "limited", "open")),
        on("right", "dtypes", dtype="float16", binding=False),
        on("limited", "dtypes", "fail", dtype="float16", binding=False),
        on("open", "values", "inconclusive", cause="the reference is random"),
        on("open", "dtypes", dtype="float16", binding=False),
        result("error", "typo", "", "outputs", "", cause="it does not load", code="not_loaded", message="SyntaxError"),
    ]
    return store(tmp_path / "run", results, pairs=dict.fromkeys(("right", "limited", "open", "typo"), ("a.py", "b.py")))


def test_the_cells_of_a_pair_say_what_its_verdict_does(show, tmp_path):
    page = show(pairs_of_each_kind(tmp_path))
    rows = {op: "".join(page.locator(f'#matrix td[title^="{op},"]').all_text_contents()) for op in ops(page)}
    assert rows == {"typo": "··E", "open": "!!·", "limited": "✓L·", "right": "✓✓·"}
    assert "wrong on float16" in page.inner_text("#pair-verdicts")


def test_passes_that_compare_no_values_are_not_green(show, tmp_path):
    page = show(store(tmp_path / "run", [result(check="fake"), result(check="aliasing")]))
    assert page.get_by_label("add, float32").get_attribute("class") == "unproven"


def test_tables_link_to_their_cells_and_sections_to_the_address(show, tmp_path):
    page = show(pairs_of_each_kind(tmp_path))
    for section, name, title in [
        ("#pair-verdicts", "typo", "typo, any"),
        ("#left-unproven", "open", "open, float32"),
        ("#near-bounds", "limited, outputs", "limited, float32"),
    ]:
        page.locator(section).get_by_role("link", name=name).click()
        expect(page.locator("#cell-title")).to_contain_text(title)
        page.evaluate("history.back()")
        expect(page.locator("#cell")).to_be_hidden()
    page.set_viewport_size({"width": 800, "height": 300})
    page.get_by_role("link", name="Set-ups").click()
    assert page.evaluate("location.hash") == "#section=setups" and page.evaluate("scrollY") > 0
    page.evaluate("history.back()")
    expect(page.locator("h1")).to_be_in_viewport()


def test_a_long_name_leaves_room_for_the_causes(show, tmp_path):
    name = "a_long_name" * 15
    failure = result("fail", name, "draw=1", "outputs", cause="wrong values")
    page = show(store(tmp_path / "run", [failure], pairs={name: ("a.py", "b.py")}))
    causes = page.locator("#pair-verdicts td", has_text="wrong values").first.bounding_box()
    assert causes["width"] >= 300 and causes["x"] + causes["width"] <= page.viewport_size["width"]


def test_the_axes_table_breaks_no_word_on_a_phone(show, tmp_path):
    page = show(pairs_of_each_kind(tmp_path))
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator("#pair-verdicts summary").first.click()
    lines = "(cell) => { const all = new Range(); all.selectNodeContents(cell); return all.getClientRects().length; }"
    assert page.locator(".axes th", has_text="Binds").first.evaluate(lines) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
