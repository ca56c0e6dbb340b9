"""python -m nanoinfer.learn"""

from nanoinfer.console.command import run_command
from nanoinfer.learn.commands import main

if __name__ == "__main__":
    run_command(main)
