"""Run the quick tests, or with --slow all the others. Any other arguments are simply pytest's."""

import subprocess
import sys

SLOW = "slow or toolchain or real_weights"
# A file's tests share fixtures, so each file goes to one process.
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]


def pytest(*arguments: str) -> int:
    return subprocess.call([sys.executable, "-m", "pytest", *arguments])


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--slow"]:
        return pytest(*IN_PARALLEL, "-m", SLOW, *arguments[1:])
    if arguments:
        return pytest(*arguments)
    status = pytest(*IN_PARALLEL, "-m", f"not ({SLOW})")
    print("Those were the quick tests. Add --slow for the rest, which download some small models.")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
