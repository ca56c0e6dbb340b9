"""Build the book: one static site of the README, the course, the project and the docs.

    scripts/book.sh

The pages are written to a temporary folder as MyST Markdown, in the repository's own layout, and
Sphinx makes the site from them. No cell is executed: the outputs are those saved in notebooks/.
"""

import base64
import html
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pygments.lexers import find_lexer_class_for_filename

from scripts.check_book import faults_in
from scripts.links import link_to, notebook_of, target_of, with_links

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build/book"
COURSE, GLOSSARY = "tutorials/README.md", "tutorials/glossary.md"
GLOSSARY_SECTION = re.compile(r"^## Glossary\n.*?(?=^## |\Z)", re.M | re.S)
PICTURES = ".png", ".jpg", ".gif", ".svg"
BROWSER_FILES = {  # in the site's _static/, and in book/node_modules/
    "katex": ("katex/LICENSE", "katex/dist/katex.min.*", "katex/dist/fonts"),
    "mermaid": tuple(f"@mermaid-js/tiny/{name}" for name in ("LICENSE", "*NOTICES", "dist/*.js")),
}


def fenced(language: str, text: str) -> str:
    """Return a code block or a directive, in a fence longer than any that the text contains."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def page_of(file: str) -> str:
    """Return the name of the page that is made from one of the book's files."""
    return re.sub(r"README\.md$", "index.md", re.sub(r"\.ipynb$", ".md", file))


class Book:
    """Writes the pages of the repository at `root` into `folder`."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        self.contents = self.table_of_contents()
        self.files = ["README.md", *(file for part in self.contents.values() for file in part)]
        self.source_pages: set[str] = set()

    def read(self, file: str) -> str:
        return (self.root / file).read_text("utf-8")

    def write(self, file: str, content: str | bytes) -> None:
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def found(self, pattern: str) -> list[str]:
        """Return the files that match, with a README first."""
        paths = sorted(self.root.glob(pattern), key=lambda path: (path.stem != "README", path))
        return [path.relative_to(self.root).as_posix() for path in paths]

    def table_of_contents(self) -> dict[str, list[str]]:
        lists = re.search(
            r"^## Documentation$(.*?)^[# ]*Reference\b(.*)", self.read("README.md"), re.M | re.S
        )
        if not lists:
            sys.exit("error: README.md needs `## Documentation`, with guides and then `Reference`.")
        guides, reference = (
            list(dict.fromkeys(re.findall(r"\]\((docs/[\w-]+\.md)\)", text)))
            for text in lists.groups()
        )
        if unlisted := set(self.found("docs/*.md")) - {*guides, *reference}:
            sys.exit(f"error: list {min(unlisted)} under `## Documentation` in README.md.")
        return {
            "The course": [COURSE, *self.found("notebooks/*.ipynb")],
            "The project": self.found("tutorials/project/*.md"),
            "Terms": [GLOSSARY],
            "Guides": self.with_subpages(guides),
            "Reference": self.with_subpages([file for file in reference if file not in guides]),
        }

    def with_subpages(self, files: list[str]) -> list[str]:
        """Follow each page with those in the folder of its name, as docs/race.md has docs/race/."""
        return [page for file in files for page in [file, *self.found(f"{file[:-3]}/*.md")]]

    def write_pages(self) -> None:
        course = self.read(COURSE)
        texts = {
            "README.md": self.read("README.md") + self.navigation(),
            COURSE: GLOSSARY_SECTION.sub("", course),
            GLOSSARY: re.sub("^#", "", GLOSSARY_SECTION.findall(course)[0], flags=re.M),
        }
        for file in self.files:
            if file.endswith(".ipynb"):
                self.write(page_of(file), self.chapter(file))
            else:
                self.write(page_of(file), self.prose(texts.get(file) or self.read(file), file))

    def navigation(self) -> str:
        """Return Sphinx's lists of pages, which give the sidebar, and previous and next."""
        lists = []
        for title, files in self.contents.items():
            pages = [re.sub(r".*/index\.md", r"Overview <\g<0>>", page_of(file)) for file in files]
            lists.append(fenced("{toctree}", "\n".join([":hidden:", f":caption: {title}", *pages])))
        return "\n\n" + "\n\n".join(lists) + "\n"

    def prose(self, markdown: str, file: str) -> str:
        """Return Markdown from `file`, with links that lead to the book's pages."""

        def moved(link: str) -> str:
            target, anchor = target_of(link, file)
            if (target, anchor) == (COURSE, "glossary"):
                target, anchor = GLOSSARY, ""
            return link_to(self.place_of(notebook_of(target)), anchor, page_of(file))

        return with_links(markdown, moved)

    def place_of(self, file: str) -> str:
        """Return where a linked file is in the book, and put it there if it is not yet."""
        path = self.root / file
        if file in self.files:
            return page_of(file)
        if f"{file}/README.md" in self.files:
            return page_of(f"{file}/README.md")
        if file.startswith("..") or not path.exists():
            return file  # Sphinx reports it, with the page and the line
        if path.suffix in PICTURES:
            self.write(file, path.read_bytes())
            return file
        page = f"source/{file}.md".replace("/.", "/")  # a web host may not serve a hidden file
        if page not in self.source_pages:
            self.source_pages.add(page)
            body = self.listing(file, page) if path.is_dir() else self.source(file)
            self.write(page, f"---\norphan: true\nnosearch: true\n---\n# `{file}`\n\n{body}\n")
        return page

    def source(self, file: str) -> str:
        lexer = find_lexer_class_for_filename(re.sub(r"\.h$", ".c", file))
        language = lexer.aliases[0] if lexer else "none"
        return fenced(f"{{code-block}} {language}", f":linenos:\n\n{self.read(file)}")

    def listing(self, folder: str, page: str) -> str:
        files = [file for file in self.found(f"{folder}/[!.]*") if "__pycache__" not in file]
        links = [link_to(self.place_of(file), "", page) for file in files]
        return "\n".join(f"- [`{Path(f).name}`]({to})" for f, to in zip(files, links, strict=True))

    def chapter(self, file: str) -> str:
        parts = []
        for number, cell in enumerate(json.loads(self.read(file))["cells"]):
            text = "".join(cell["source"])
            if cell["cell_type"] == "markdown":
                parts.append(self.prose(text, file))
            elif "setup" in cell["metadata"].get("tags", []):
                parts.append(self.how_to_run(file, text))
            else:
                parts.append(fenced("python", text))
                for index, output in enumerate(cell["outputs"]):
                    parts.append(self.output(output, f"{Path(file).stem}_{number}_{index}"))
        return "\n\n".join(parts) + "\n"

    def how_to_run(self, file: str, setup_cell: str) -> str:
        """Return what takes the place of the set-up cell, which is folded here as in a notebook."""
        name = Path(file).name
        self.write(f"downloads/{name}", (self.root / file).read_bytes())
        advice = (
            f"To run this chapter yourself, type `scripts/course.sh {int(name[:2])}`, "
            f"or {{download}}`download the notebook </downloads/{name}>` for Colab."
        )
        cell = fenced("python", setup_cell)
        folded = f"<details><summary>The set-up cell</summary>\n\n{cell}\n\n</details>"
        return fenced("{container} how-to-run", f"{advice}\n\n{folded}")

    def output(self, output: dict, name: str) -> str:
        """Return the richest form of one thing that a cell showed."""
        forms = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        plain = "".join(output.get("text", forms.get("text/plain", "")))
        if "image/png" in forms:
            self.write(f"figures/{name}.png", base64.b64decode(forms["image/png"]))
            description = " ".join(plain.strip("<>").removeprefix("Picture:").split())
            options = [":class: figure", f":alt: {json.dumps(description or 'A figure')}"]
            if width := output["metadata"].get("image/png", {}).get("width"):
                options.append(f":width: {width}px")
            return fenced(f"{{image}} /figures/{name}.png", "\n".join(options))
        uncoloured = re.sub(r"\x1b\[[\d;]*m", "", plain)
        shown = forms.get("text/html", f'<pre class="printed">{html.escape(uncoloured)}</pre>')
        return fenced("{raw} html", f'<div class="output">{shown}</div>')


def copy_browser_files(site: Path) -> None:
    for name, patterns in BROWSER_FILES.items():
        folder = site / "_static" / name
        folder.mkdir(parents=True)
        for pattern in patterns:
            for path in (ROOT / "book/node_modules").glob(pattern):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)


def build(root: Path, site: Path) -> list[str]:
    """Build the site afresh, and return what is wrong with it."""
    shutil.rmtree(site, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        Book(root, Path(folder, "pages")).write_pages()
        sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--jobs=auto"]
        sphinx += ["--no-color"]  # it adds escape codes wherever CI=true, even into a pipe
        sphinx += ["--conf-dir", ROOT / "book", "--doctree-dir", "cache", "pages", site]
        done = subprocess.run(sphinx, cwd=folder, stderr=subprocess.PIPE, encoding="utf-8")
    copy_browser_files(site)
    warnings = done.stderr.replace(f"{Path(folder, 'pages').resolve()}/", "").splitlines()
    return ((warnings or ["Sphinx failed."]) if done.returncode else []) + faults_in(site)


if __name__ == "__main__":
    if faults := build(ROOT, SITE):
        sys.exit("\n".join(["error: the book has these faults:", *faults]))
    print(f"The book is built. Open {(SITE / 'index.html').as_uri()}")
