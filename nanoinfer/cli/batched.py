"""The command line on the batched engine: several answers, stop strings, chats, jobs."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import nanoinfer
from nanoinfer.cli.arguments import wants_records
from nanoinfer.cli.collector import import_torch
from nanoinfer.cli.job import describe_job, read_input, run_on_replicas, write_results
from nanoinfer.cli.settings import full_prompt, llm_options, sampling_params
from nanoinfer.cli.tally import Tally
from nanoinfer.sampling.config import num_samples

if TYPE_CHECKING:
    from nanoinfer import LLM, SamplingParams, Step


def run_batched(arguments: Namespace) -> None:
    """Everything that can be checked without the model is checked first."""
    sampling_params(arguments, None)
    if "trace" in arguments:
        check_trace_path(arguments)
    prompts = read_input(arguments)
    if "replicas" in arguments:
        return run_on_replicas(prompts, arguments)

    import_torch()
    llm = nanoinfer.LLM(**llm_options(arguments))
    params = sampling_params(arguments, llm.get_tokenizer())
    with ExitStack() as stack:
        tally = stack.enter_context(llm.observe(Tally()))
        if "trace" in arguments:
            trace = stack.enter_context(llm.observe(nanoinfer.Trace()))
            stack.callback(trace.save, arguments.trace)
        if wants_records(arguments):
            settings = describe_job(arguments, params, llm.engine)
            write_results(llm, prompts, settings, params, arguments)
        elif "chat" in arguments or ("image" in arguments and "<image>" not in arguments.prompt):
            from nanoinfer.cli.chat import run_chat

            run_chat(llm, arguments, params)
        else:
            print_answers(llm, arguments, params)
    print(tally.summary(), file=sys.stderr)


def check_trace_path(arguments: Namespace) -> None:
    if "replicas" in arguments:
        raise ValueError("A trace records one engine. Leave out --trace or --replicas.")
    path = Path(arguments.trace)
    others = [Path(name).resolve() for name in (arguments.prompts, arguments.output) if name]
    if path.is_dir() or not path.parent.is_dir() or path.resolve() in others:
        raise ValueError(f"Cannot save the trace as {path}. Name a file of its own.")
    if path.is_file() and path.stat().st_size:
        try:
            nanoinfer.Trace.load(path)
        except ValueError:
            raise ValueError(
                f"{path} exists, and is not a trace. Choose another --trace."
            ) from None


def print_answers(llm: LLM, arguments: Namespace, params: SamplingParams) -> None:
    """Stream a single answer. Several would be interleaved, so they are printed at the end."""
    prompt = arguments.prompt
    model_prompt = full_prompt(prompt, arguments, llm.get_tokenizer())

    def show(step: Step) -> None:
        print(
            prompt if step.index == 0 else "", *step.new_text.values(), sep="", end="", flush=True
        )

    streams = num_samples(params) == 1
    with llm.observe(show) if streams else nullcontext():
        [output] = llm.generate_iter([model_prompt], params)
    if output.error:
        raise ValueError(output.error)
    texts = [""] if streams else [prompt + answer.text for answer in output.outputs]
    print(*texts, sep="\n---\n", flush=True)
