"""The options of `check`, which are the same for the exercises and for the project."""

from argparse import Namespace

from nanoinfer.console.command import Parser
from nanoinfer.validation import real_number

CHECK_COMMANDS = "check", "watch"


def add_check_options(parser: Parser, time_limit_help: str) -> None:
    add = parser.add_argument_group("options of check").add_argument
    add("--watch", action="store_true", help="check again each time that you save")
    add("--json", action="store_true", help="print a score, and write nothing in the folder")
    add("--time-limit", type=float, metavar="SECONDS", help=time_limit_help)


def validate_check_options(parser: Parser, arguments: Namespace) -> None:
    is_any_given = arguments.watch or arguments.json or arguments.time_limit is not None
    if is_any_given and arguments.command not in CHECK_COMMANDS:
        parser.error("--watch, --json and --time-limit go with check")
    validate_time_limit(arguments.time_limit)
    if arguments.json and is_watching(arguments):
        raise ValueError("--json gives one score and ends, so it cannot watch. Choose one.")


def validate_time_limit(seconds: float | None) -> None:
    if seconds is not None:
        real_number("--time-limit", seconds, 0, 3600, above=True)


def is_watching(arguments: Namespace) -> bool:
    return bool(arguments.watch or arguments.command == "watch")
