"""python -m nanoinfer.bench"""

import importlib.util
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from nanoinfer.console.command import Parser, run_command
from nanoinfer.console.flags import add_model_flags
from nanoinfer.validation import whole_number

ABOUT = """Measure the batched engine on dummy prompts, sampling with top-p.

The batch sweep sends more and more requests at once. The length sweep sends longer and longer
prompts, up to the model's limit, and checks each answer against the reference kernels.

With --quality, measure instead what --quantization or --dtype does to the model's predictions on a
text: its perplexity, and its KL divergence and top-1 agreement against float32."""


def numbers(text: str) -> list[int]:
    try:
        return [whole_number("A size", int(number), 1) for number in text.split(",")]
    except ValueError:  # argparse would replace its message
        raise ArgumentTypeError(
            f"expected whole numbers above 0, such as 1,4,16, not {text!r}"
        ) from None


def main() -> None:
    parser = Parser("python -m nanoinfer.bench", ABOUT)
    add = parser.add_argument
    add("--sweep", choices=["batch", "length"], help="run only this one (both)")
    add("--batch-sizes", type=numbers, default=[1, 4, 16, 32], metavar="N,N", help="(1,4,16,32)")
    add("--input-len", type=int, default=128, metavar="N", help="in the batch sweep (128)")
    add("--output-len", type=int, default=128, metavar="N", help="in the batch sweep (128)")
    add(
        "--lengths", type=numbers, metavar="N,N", help="in the length sweep (16, 32, ... the limit)"
    )
    add("--quality", type=Path, metavar="FILE", help="compare with float32 on this text")
    add("--quality-tokens", type=int, default=8192, metavar="N", help="read at most (8192)")
    add("--json", type=Path, metavar="FILE", help="save the figures")
    add("--plot", type=Path, metavar="FILE", help="draw them, as .png, .svg or .pdf")
    add_model_flags(parser)
    arguments = parser.parse_args()
    check_flags(arguments)

    if arguments.quality:
        from nanoinfer.bench.run_quality import run_quality

        run_quality(arguments)
    else:
        from nanoinfer.bench.run import run_sweeps

        run_sweeps(arguments)


def check_flags(arguments: Namespace) -> None:
    """Find mistakes before the model is loaded, and not at the end of a long run."""
    whole_number("--input-len", arguments.input_len, 1)
    whole_number("--output-len", arguments.output_len, 1)
    whole_number("--quality-tokens", arguments.quality_tokens, 3, 10**9)
    if arguments.quality and (arguments.sweep or arguments.plot):
        raise ValueError("--quality runs no sweep and draws no plot. Leave out --sweep and --plot.")
    if arguments.quality and arguments.load_format != "auto":
        raise ValueError("--quality needs the model's real weights. Leave out --load-format.")
    for path in filter(None, [arguments.json, arguments.plot]):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}. Name a file in a folder that exists.")
    other_file = arguments.quality or arguments.plot
    if arguments.json and other_file and arguments.json.resolve() == other_file.resolve():
        raise ValueError(f"--json and another flag name {other_file}. Give each a file of its own.")
    if arguments.plot and arguments.plot.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError("The name of the plot must end in .png, .svg or .pdf.")
    if arguments.plot and not importlib.util.find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib. Run `pip install matplotlib`.")


if __name__ == "__main__":
    run_command(main)
