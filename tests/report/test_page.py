"""The HTML report, in the Chromium that is on PATH."""

import os
import shutil

import pytest
from helpers import ROOT, cli
from stored import MARKUP, result, store, tallies

from opwright.core.result import STATUSES, Inventory
from opwright.report.html import html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE.split(), chromium_sandbox=os.getuid() != 0)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report of some folders. The page may log no error, and ask for nothing but itself."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, file, seen = context.new_page(), tmp_path / "my report é.html", []
    page.on("pageerror", seen.append)
    page.on("console", lambda message: seen.append(message.text))
    page.on("request", lambda request: seen.append(request.url))

    def open_report(*folders):
        file.write_text(html(tallies(*folders)), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_report
    context.close()
    assert seen == [file.as_uri()]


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
    assert page.evaluate("navigator.clipboard.readText()") == script.read_text()
    page.keyboard.press("Escape")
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
    page.get_by_label("mul, values, npu: known failure").click()
    assert page.get_attribute("dialog a", "href") == known.issue and known.reason in page.inner_text("dialog")


def test_every_status_has_a_mark_of_its_own(show, tmp_path):
    results = [*(result(status, op=status) for status in STATUSES), result(op="empty", empty=True)]
    assert len(set(show(store(tmp_path, results)).locator("#matrix td").all_text_contents())) == len(results)


def test_markup_stays_text(show, tmp_path):
    texts = dict.fromkeys(("op", "case", "cause", "message", "reason", "dtype"), MARKUP) | {"case": f"x={MARKUP}"}
    failure = result("fail", **texts, issue="javascript:document.title=1", repro="repros/add_values_1.py")
    inventory = Inventory(selected={"__proto__": ["bool"]}, unselected=[MARKUP], core_aten=[MARKUP])
    page = show(store(tmp_path / "run", [failure], inventory, [MARKUP], backend=MARKUP, stale=[MARKUP]))
    assert ops(page) == [MARKUP, "__proto__"]
    page.locator("#matrix td.known").click()
    assert page.locator(".copyable pre").first.text_content() == MARKUP
    assert (page.locator("img, dialog a").count(), page.locator("script").count()) == (0, 2)


def test_a_long_list_is_drawn_as_the_keyboard_reaches_it(show, tmp_path):
    page = show(store(tmp_path / "run", [result(op=f"op{number:03}") for number in range(250)]))
    assert len(ops(page)) == 100
    page.focus("#matrix td")
    for _ in range(20):
        page.keyboard.press("PageDown")
    assert page.evaluate("document.activeElement.ariaLabel").startswith("op249")
