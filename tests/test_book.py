"""The book: which pages it has, the faults that stop its build, and the site in a real browser."""

import base64
import json
import os
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from scripts.build_book import ROOT, SITE, Book, build
from scripts.check_book import faults_in
from tests.tools import require

OUTPUTS = [
    {"text": ["<eos> ```\n"]},
    {
        "data": {
            "image/png": base64.b64encode(b"pixels").decode(),
            "text/plain": "<Picture: a: b>",
        },
        "metadata": {"image/png": {"width": 640}},
    },
]
CELLS = [
    {"cell_type": "markdown", "source": "# 1. One\n[a](../tutorials/README.md#glossary)"},
    {"cell_type": "code", "source": "show()", "metadata": {}, "outputs": OUTPUTS},
]
FILES = {
    "README.md": "# N\n## Documentation\n[z](docs/z.md) [m](docs/m.md)\nReference [a](docs/a.md)",
    "docs/a.md": "# A",
    "docs/m.md": "# M",
    "docs/z.md": "# Z",
    "nanoinfer/cache/pool.py": "POOL = '```'",
    "notebooks/01_one.ipynb": json.dumps({"cells": CELLS}),
    "tutorials/README.md": "# The course\n## Glossary\nslot\n## More\nvLLM",
    "tutorials/project/01_weights.md": "# Weights\n[a](../01_one.md) [b](../../nanoinfer/cache/)",
    "tutorials/project/README.md": "# The project",
}


@pytest.fixture
def root(tmp_path):
    """A repository with one page or so of each kind."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def written(root):
    Book(root, root / "pages").write_pages()
    return lambda page: (root / "pages" / page).read_text()


def test_the_course_comes_first_and_the_docs_are_in_the_readmes_order(root):
    assert Book(root, root / "pages").files == [
        "README.md",
        "tutorials/README.md",
        "notebooks/01_one.ipynb",
        "tutorials/project/README.md",
        "tutorials/project/01_weights.md",
        "tutorials/glossary.md",
        "docs/z.md",
        "docs/m.md",
        "docs/a.md",
    ]


def test_a_page_is_followed_by_those_in_the_folder_of_its_name(root):
    (root / "docs/m").mkdir()
    (root / "docs/m/part.md").write_text("# Part")
    assert Book(root, root / "pages").files[-3:] == ["docs/m.md", "docs/m/part.md", "docs/a.md"]


def test_a_page_of_the_docs_that_the_readme_leaves_out_is_an_error(root):
    (root / "docs/new.md").write_text("# New")
    with pytest.raises(SystemExit, match=r"list docs/new\.md"):
        Book(root, root / "pages")


def test_the_glossary_has_a_page_of_its_own(written):
    assert written("tutorials/glossary.md") == "# Glossary\nslot\n"
    assert written("tutorials/index.md") == "# The course\n## More\nvLLM"
    assert "[a](../tutorials/glossary.md)" in written("notebooks/01_one.md")


def test_links_lead_to_executed_chapters_and_to_pages_of_source(written):
    links = "[a](../../notebooks/01_one.md) [b](../../source/nanoinfer/cache.md)"
    assert links in written("tutorials/project/01_weights.md")
    assert "(cache/pool.py.md)" in written("source/nanoinfer/cache.md")
    assert written("source/nanoinfer/cache/pool.py.md").endswith("POOL = '```'\n````\n")


def test_a_chapter_keeps_its_printed_text_and_its_figures(written):
    chapter = written("notebooks/01_one.md")
    assert "&lt;eos&gt; ```" in chapter and ':alt: "a: b"\n:width: 640px' in chapter
    assert written("figures/01_one_1_1.png") == "pixels"


@pytest.mark.parametrize(
    ("markup", "fault"),
    [
        ('<a href="../b.html#here"></a><a href="#"></a><a href="https://example.invalid">', None),
        ('<a href="b.html">', "is not in the site"),
        ('<a href="/b.html">', "is not in the site"),  # GitHub Pages serves from a folder
        ('<img src="gone.png">', "is not in the site"),
        ('<a href="../b.html#gone">', "names an anchor"),
        ('<a href="#here">', "names an anchor"),
        ('<script src="https://example.invalid/a.js"></script>', "from another host"),
        ('<link href="//example.invalid/a.css">', "from another host"),
    ],
)
def test_the_check_finds_what_is_missing_or_loaded_from_elsewhere(tmp_path, markup, fault):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.html").write_text(markup)
    (tmp_path / "b.html").write_text('<h1 id="here">')
    assert [fault in found for found in faults_in(tmp_path)] == ([True] if fault else [])


@pytest.fixture(scope="module")
def site():
    require(os.name != "nt" and shutil.which("bash") and shutil.which("npm"), "bash and npm")
    done = subprocess.run(["bash", ROOT / "scripts/book.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return SITE


@pytest.mark.toolchain
def test_a_link_that_leads_nowhere_fails_the_build(site, root):
    (root / "docs/a.md").write_text("# A\n[a](../nanoinfer/gone.py)\n\n[b](m.md#lost)")
    faults = build(root, root / "site")
    assert faults[0].startswith("docs/a.md:2") and "gone.py" in faults[0]
    assert faults[1].startswith("docs/a.md:4") and "lost" in faults[1]
    assert all(fault.startswith("docs/a.") for fault in faults)


@pytest.fixture(scope="module")
def browser(site):
    """Chromium, and the site's address. The site is in a folder, as it is on GitHub Pages."""
    require(chromium := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    handler = partial(SimpleHTTPRequestHandler, directory=site.parent)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        pytest.importorskip("playwright.sync_api").sync_playwright() as playwright,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        address = f"http://127.0.0.1:{server.server_port}/{site.name}/"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_here]), address
        server.shutdown()


@pytest.fixture
def page(browser):
    """A phone's window. The test fails if a script does, or if a file is missing or elsewhere."""
    chromium, address = browser
    page, faults = chromium.new_page(base_url=address, viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
    page.on("response", lambda got: got.status < 400 or faults.append(got.url))
    yield page
    page.close()
    assert not faults


def pages_with(site, text):
    paths = [path for path in sorted(site.rglob("*.html")) if text in path.read_text("utf-8")]
    assert paths, f"no page has {text}"
    return [path.relative_to(site).as_posix() for path in paths]


@pytest.mark.toolchain
def test_every_formula_is_drawn_within_the_window(site, page):
    for name in pages_with(site, 'class="math '):
        page.goto(name)
        assert page.locator(".math:not(:has(.katex))").all_text_contents() == [], name
        unknown_commands = page.locator('.katex [mathcolor="#cc0000"]')
        assert unknown_commands.all_text_contents() == [], name
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name


@pytest.mark.toolchain
def test_every_diagram_is_drawn(site, page):
    for name in pages_with(site, 'class="highlight-mermaid'):
        page.goto(name)
        page.wait_for_selector(".highlight-mermaid:not(:has(svg))", state="detached")


@pytest.mark.toolchain
def test_the_stepper_steps_and_a_solution_unfolds(site, page):
    page.goto(pages_with(site, 'class="nanoinfer-stepper"')[0])
    stepper = page.locator(".nanoinfer-stepper").first
    before = stepper.locator("main").inner_text()
    stepper.locator("#next").click()
    assert stepper.locator("main").inner_text() != before

    solution = page.locator(".output details", has_text="Solution").first
    assert not solution.locator("pre").is_visible()
    solution.locator("summary").click()
    assert solution.locator("pre").is_visible()


@pytest.mark.toolchain
def test_search_finds_a_chapter_which_leads_to_the_next(page):
    page.goto("search.html?q=preemption")
    page.click('.search a[href*="07_scheduling"]')
    page.click("a.next-page")
    page.wait_for_url("**/notebooks/08_*.html")
