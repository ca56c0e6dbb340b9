"""The manual leads only to pages and files that exist, and the README leads to all of them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README, DOCS = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
SUBPAGES = sorted(ROOT.glob("docs/*/*.md"))
COURSE, CHAPTERS = ROOT / "tutorials/README.md", sorted(ROOT.glob("tutorials/[0-9]*.md"))


def links_in(page):
    """Return the file and the heading, which may be empty, of each link within the project."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    links = [link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", prose)]
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, _, anchor in links]


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [README, *DOCS, *SUBPAGES, COURSE], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in links_in(page):
        assert file.exists()
        assert not anchor or anchor in anchors_in(file)


def files_named_in(page):
    """Return the source files that a page names. A name with capitals is only a pattern."""
    text = page.read_text("utf-8")
    if page == COURSE:  # in the map to vLLM, only the second column is ours
        text = "\n".join(re.findall(r"^\| \d+ \| (.*?) \|", text, re.M))
    names = re.findall(r"(?<=[` ])[a-z0-9_/]+\.(?:py|c|h|cu|cuh|sh)\b|\bdocs/[\w-]+\.md", text)
    in_prose = {name for name in names if "/" in name or f"`{name}`" in text}
    return {name for name in in_prose if not name.startswith("vllm/")}


def test_the_manual_and_the_chapters_name_only_files_that_exist():
    folders = "benchmarks", "docs", "nanoinfer", "scripts", "tests", "tutorials"
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]
    missing = [
        f"{page.name}: {name}"
        for page in [README, *DOCS, COURSE, *CHAPTERS]
        for name in files_named_in(page)
        if not any(file.endswith(f"/{name}") for file in files)
    ]
    assert not missing


def test_the_readme_lists_every_page_and_chapter():
    listed = {file for file, _ in links_in(README)}
    assert {file.resolve() for file in [*DOCS, *ROOT.glob("notebooks/*.ipynb")]} <= listed


def test_the_source_names_only_pages_that_exist():
    for source in ROOT.glob("nanoinfer/**/*.py"):
        for page in re.findall(r"docs/[\w-]+\.md", source.read_text("utf-8")):
            assert (ROOT / page).exists(), source
