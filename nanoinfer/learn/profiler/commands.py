"""The command `python -m nanoinfer.learn profile FILE.cu`."""

import sys
from importlib.util import find_spec
from pathlib import Path

from nanoinfer.console.command import MISTAKE, Parser
from nanoinfer.kernels.cpu.build import BuildError
from nanoinfer.learn.profiler.programs import SECONDS, profile_program, read_source
from nanoinfer.learn.profiler.records import Profile
from nanoinfer.learn.report import COMMAND
from nanoinfer.validation import real_number

DESCRIPTION = """Run a CUDA program on the CPU, count its memory accesses, and check it for faults.

The exit status is 1 if it has a fault, 2 if it could not be profiled, and otherwise 0."""
EXAMPLES = f"""examples:
  {COMMAND} profile transpose.cu
  {COMMAND} profile transpose.cu --plot accesses.png
  {COMMAND} profile matmul.cu -D TILE=16 -- 128      128 is an argument of the program's own"""
FAULT, MOST_SECONDS = 1, 1800


def make_parser() -> Parser:
    parser = Parser(f"{COMMAND} profile", DESCRIPTION, EXAMPLES)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.cu", help="a whole program, with its main()")
    add("--plot", type=Path, metavar="FILE.png", help="draw which thread touched which address")
    add(
        "--time-limit",
        type=float,
        default=SECONDS,
        metavar="SECONDS",
        help=f"stop the program after this long (default: {SECONDS})",
    )
    add("-I", action="append", default=[], metavar="FOLDER", help="look for headers here too")
    add("-D", action="append", default=[], metavar="NAME=VALUE", help="define a macro")
    return parser


def main(words: list[str]) -> int:
    ours = words[: words.index("--")] if "--" in words else words
    arguments = make_parser().parse_args(ours)
    seconds = real_number("--time-limit", arguments.time_limit, 0, MOST_SECONDS, above=True)
    if arguments.plot:
        check_plot_path(arguments.plot)
    flags = [f"-I{folder}" for folder in arguments.I] + [f"-D{macro}" for macro in arguments.D]
    try:
        run = profile_program(
            arguments.file, read_source(arguments.file), words[len(ours) + 1 :], flags, seconds
        )
    except BuildError as error:  # run_command would join the lines of the compiler's message
        print("error:", error, file=sys.stderr)
        return MISTAKE
    print(f"\n{run.report()}")
    if arguments.plot:
        save_plot(run.profile, arguments.plot)

    kinds = {fault.kind for fault in run.profile.faults}
    if "limit" in kinds:
        print(f"The time limit is {seconds:g} seconds, and --time-limit changes it.")
    if kinds - {"limit", "unsupported"}:
        return FAULT
    if kinds:  # the program could not be profiled to its end
        return MISTAKE
    return FAULT if run.status else 0


def check_plot_path(path: Path) -> None:
    if not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib. Run `pip install matplotlib`.")
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise ValueError(
            f"--plot needs a .png, .svg or .pdf file in a folder that exists, not {path}."
        )


def save_plot(profile: Profile, path: Path) -> None:
    from nanoinfer.learn.plots.accesses import warp_requests  # matplotlib is optional

    accesses = [access for launch in profile.launches for access in launch.accesses]
    if any(access.examples and access.array.space != "constant" for access in accesses):
        warp_requests(profile).savefig(path)
        print(f"Drew the accesses in {path}.")
    else:
        print(f"Nothing is drawn in {path}, since no kernel touched global or shared memory.")
