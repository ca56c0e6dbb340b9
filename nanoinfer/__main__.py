"""python -m nanoinfer "The meaning of life is" """

from nanoinfer.cli.main import main
from nanoinfer.console.command import run_command

if __name__ == "__main__":
    run_command(main)
