"""The sweeps that the flags ask for, from loading the model to saving the figures."""

from argparse import Namespace
from dataclasses import asdict

import torch

from nanoinfer.api.llm import LLM
from nanoinfer.bench import sweeps
from nanoinfer.bench.machine import describe_machine
from nanoinfer.bench.measure import Figures
from nanoinfer.bench.report import HEADING, save_json, save_plot, table_row
from nanoinfer.console.flags import arguments_for
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load_model
from nanoinfer.plugins.tracing.recorder import recorder_of

FORMAT, VERSION = "nanoinfer-bench", 1


def run_sweeps(arguments: Namespace) -> None:
    torch.manual_seed(0)  # for dummy weights
    llm = LLM(**arguments_for(LLM, arguments), max_num_seqs=max(arguments.batch_sizes))
    check_lengths(llm, arguments)
    setup, machine = recorder_of(llm.engine).setup, describe_machine()
    weights = llm.engine.runner.model.backend.quantization or setup["dtype"]
    title = f"{arguments.model}, {weights}, {setup['kernels']} kernels; {machine}"
    print(title, flush=True)

    results: dict[str, list[Figures]] = {}
    if arguments.sweep != "length":
        results["batch"] = run_batch_sweep(llm, arguments)
    if arguments.sweep != "batch":
        results["length"] = run_length_sweep(llm, arguments)

    if arguments.json:
        content = {"machine": machine, "model": arguments.model, "setup": setup}
        content |= {name: list(map(asdict, runs)) for name, runs in results.items()}
        save_json(arguments.json, FORMAT, VERSION, content)
    if arguments.plot:
        save_plot(arguments.plot, title, results)
    check_answers(results.get("length", []), sweeps.tolerance(llm.engine.runner.model.backend))


def check_answers(runs: list[Figures], tolerance: float) -> None:
    for figures in runs:
        if not (figures.logprob_error or 0) <= tolerance:  # written so that NaN fails
            raise ValueError(
                f"After {figures.input_len} tokens, a log-probability differs from that of the "
                f"reference kernels by {figures.logprob_error:.2g}, and at most {tolerance} is "
                "allowed. Use --kernels reference."
            )


def check_lengths(llm: LLM, arguments: Namespace) -> None:
    lengths = [] if arguments.sweep == "length" else [arguments.input_len + arguments.output_len]
    if arguments.sweep != "batch":
        lengths += [length + 1 for length in arguments.lengths or []]
    if max(lengths, default=0) > llm.engine.config.longest_text:
        raise ValueError(
            f"The longest prompt and its output have {max(lengths)} tokens, but the model and its "
            f"cache allow {llm.engine.config.longest_text}. Lower --input-len, --output-len or "
            "--lengths."
        )


def run_batch_sweep(llm: LLM, arguments: Namespace) -> list[Figures]:
    print(f"\nMore requests\n{HEADING}")
    runs, lengths = [], (arguments.input_len, arguments.output_len)
    for figures in sweeps.sweep_batch_sizes(llm, arguments.batch_sizes, *lengths):
        print(table_row(figures), flush=True)
        runs.append(figures)
    return runs


def run_length_sweep(llm: LLM, arguments: Namespace) -> list[Figures]:
    print(f"\nLonger prompts\n{HEADING}", flush=True)
    runs = list(sweeps.sweep_lengths(llm, arguments.lengths or sweeps.doubling_lengths(llm)))
    # The reference is loaded after the runs, so that it does not count towards their peak memory.
    options = arguments_for(LoadConfig, arguments) | {"kernels": "reference", "device": "cpu"}
    torch.manual_seed(0)  # the same dummy weights again
    reference, _ = load_model(**options)
    for figures, output in runs:
        figures.logprob_error = sweeps.logprob_error(reference, output)
        print(table_row(figures), flush=True)
    return [figures for figures, _ in runs]
