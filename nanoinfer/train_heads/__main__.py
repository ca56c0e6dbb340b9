"""python -m nanoinfer.train_heads"""

import json
import os
import shlex
from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import Any

from nanoinfer.console.command import Parser, run_command
from nanoinfer.console.flags import add_model_flags, arguments_for
from nanoinfer.offline.prompt_files import PromptFile
from nanoinfer.validation import whole_number

ABOUT = """Train heads that draft a model's next few tokens, for speculative decoding.

The model writes some text, and the heads learn to predict it. More text makes better heads."""
MOST_HEADS, FEWEST_TOKENS = 8, 128


def main() -> None:
    parser = Parser("python -m nanoinfer.train_heads", ABOUT)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="such as heads.safetensors")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--num-heads", type=int, default=2, metavar="N", help="one for each draft token (2)")
    add("--num-tokens", type=int, default=40_000, metavar="N", help="of text to write (40000)")
    add("--passes", type=int, default=3, metavar="N", help="of training over that text (3)")
    add("--prompts", metavar="FILE", help="like those that you will send (a few common words)")
    add("--seed", type=int, default=0, metavar="N", help="(0)")
    add_model_flags(parser)
    arguments = parser.parse_args()

    whole_number("--num-heads", arguments.num_heads, 1, MOST_HEADS)
    whole_number("--num-tokens", arguments.num_tokens, FEWEST_TOKENS)
    whole_number("--passes", arguments.passes, 1)
    whole_number("--seed", arguments.seed, 0, 2**63)
    path = arguments.output
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}. Name a file in a folder that you may write to.")
    if path.exists() and not arguments.overwrite:
        raise ValueError(f"{path} exists. Choose another --output, or add --overwrite.")
    run(arguments, read_prompts(arguments.prompts, arguments.num_tokens))


def read_prompts(path: str | None, most: int) -> list[Any]:
    rows = list(islice(PromptFile(path).rows(), most)) if path else []
    for row in rows:
        if row.error:
            raise ValueError(f"Prompt {row.number} of {path}: {row.error}")
        if row.kind != "prompt":
            raise ValueError(f"Row {row.number} of {path} is a {row.kind}. Give plain prompts.")
    return [row.prompt for row in rows]


def run(arguments: Namespace, prompts: list[Any]) -> None:
    import torch

    from nanoinfer.api.llm import LLM
    from nanoinfer.plugins.speculation.heads_file import save_heads
    from nanoinfer.train_heads.texts import Texts, write_texts
    from nanoinfer.train_heads.training import agreement, new_heads, train

    llm = LLM(**arguments_for(LLM, arguments))
    model = llm.engine.runner.model
    texts = write_texts(llm, arguments.num_tokens, prompts, use_tqdm=True)
    num_held_out = 1 + min(len(texts.token_ids) // 20, 30)
    training = Texts(*(part[num_held_out:] for part in texts))
    held_out = Texts(*(part[:num_held_out] for part in texts))

    torch.manual_seed(arguments.seed)
    heads = new_heads(model, training, arguments.num_heads, llm.get_tokenizer().vocab_size)
    train(heads, model, training, arguments.passes, use_tqdm=True)
    save_heads(heads, arguments.output, model, arguments.model)
    for number, share in enumerate(agreement(heads, model, held_out), 1):
        print(f"On new text, head {number} picks the model's top token {share:.0%} of the time.")
    config = json.dumps({"method": "heads", "model": str(arguments.output)})
    print("Use them with", shlex.join(["--model", arguments.model, "--speculative-config", config]))


if __name__ == "__main__":
    run_command(main)
