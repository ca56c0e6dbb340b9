"""Publish a race: write its tables and its chart to the page of its CPU, in docs/race/.

python -m benchmarks.race.report RESULTS.json
"""

import argparse
import re
from pathlib import Path

from benchmarks.race.results import load_results
from benchmarks.race.tables import markdown
from benchmarks.race.worker import ROOT

START, END = "<!-- written by benchmarks.race.report -->", "<!-- end of what it writes -->"
METHOD = ROOT / "docs/race.md"
NEW_PAGE = """# The race on {cpu}

[The race](../race.md) has the method.

![nanoinfer's speed over the fastest peer's, in each cell of the race]({chart})

## Results

{start}
{end}
"""


def with_tables(page: str, tables: str) -> str:
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"The page has no place for tables. Add the lines {START} and {END}.")
    return f"{before}{start}\n\n{tables}\n\n{end}{after}"


def cpu_of(machine: str) -> str:
    return re.sub(r", \d+ threads$", "", machine)


def page_name(machine: str) -> str:
    """Return amd-epyc-25-17-avx512.md for "AMD EPYC (family 25, model 17), AVX512, 2 threads"."""
    words = re.findall(r"[a-z0-9]+", cpu_of(machine).lower())
    return "-".join(word for word in words if word not in ("family", "model", "r", "tm")) + ".md"


def link_from_method(page: Path, method: Path) -> None:
    """Add the page to the list of results, unless it is there."""
    text, target = method.read_text("utf-8"), f"({page.parent.name}/{page.name})"
    if target not in text:
        title = page.read_text("utf-8").partition("\n")[0].removeprefix("# The race on ")
        heading = "\n## Results\n\n"
        method.write_text(text.replace(heading, f"{heading}- [{title}]{target}\n", 1), "utf-8")


def publish(results_file: Path, page: Path | None, method: Path = METHOD) -> Path:
    """Write the page, keeping whatever prose it has around the tables. Return its path."""
    from benchmarks.race.chart import draw_chart

    results, pages = load_results(results_file), method.with_suffix("")
    page = page or pages / page_name(results.machine)
    chart = page.with_suffix(".png")
    if page.exists():
        text = page.read_text("utf-8")
    else:
        text = NEW_PAGE.format(cpu=cpu_of(results.machine), chart=chart.name, start=START, end=END)
    text = with_tables(text, markdown(results))
    page.parent.mkdir(parents=True, exist_ok=True)
    draw_chart(results, chart)
    page.write_text(text, "utf-8")
    if page.resolve().parent == pages.resolve():
        link_from_method(page.resolve(), method)
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--page", type=Path, help="by default, one that is named after the CPU")
    arguments = parser.parse_args()
    print(f"Wrote {publish(arguments.results, arguments.page)}, and its chart beside it.")


if __name__ == "__main__":
    main()
