"""The learner's code in the real engine."""

import sys
from dataclasses import replace
from types import ModuleType

import pytest

from nanoinfer import InferenceEngine, batch, learn
from nanoinfer.cache.block_allocator import BlockAllocator, OutOfBlocksError
from nanoinfer.kernels import reference
from nanoinfer.kernels.choosing import cpu_kernels
from nanoinfer.kernels.cpu.quantised.calls import QuantisedCpuKernels
from nanoinfer.learn import catalog
from nanoinfer.learn.catalog import all_chapters, find
from nanoinfer.learn.exercise import Chapter, Hunt
from nanoinfer.learn.handouts import targets_of
from nanoinfer.learn.mine import answer
from nanoinfer.learn.swap import python_answer
from nanoinfer.learn.targets import Target
from nanoinfer.models import attention
from tests.learn.answer import solved_text
from tests.learn.learner import own_folder, python, write  # noqa: F401


def test_with_chapters_1_to_5_solved_every_answer_runs_and_the_text_is_the_same(
    folder, tiny_model, capsys
):
    def generate(kernels):
        settings = {"model": tiny_model, "seed": 0, "top_p": 0.9, "kernels": kernels}
        return InferenceEngine(8, 4, 6, **settings).generate("Hello")

    exercises = [exercise for chapter in all_chapters()[:5] for exercise in chapter.exercises]
    for exercise in exercises:
        write(folder, exercise.name)
    with learn.my_code() as mine:
        text = generate(mine.kernels)
    assert text == generate("reference") and not mine.needs_batching
    said = capsys.readouterr()
    assert said.out == "" and "Not reached" not in said.err
    assert all(
        f"{target} (" in " ".join(said.err.split()) for e in exercises for target in targets_of(e)
    )


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_the_learners_quantise_makes_the_8_bit_weights_of_the_c_kernels(
    folder, tiny_model, c_kernels, quantization, capsys
):
    def generate():
        settings = {"model": tiny_model, "kernels": c_kernels, "quantization": quantization}
        return InferenceEngine(8, 4, 6, seed=0, **settings).generate("Hello")

    in_c = QuantisedCpuKernels.fill_weight
    write(folder, "quantise")
    with learn.my_code():
        text = generate()
    assert "Your code ran: quantise" in capsys.readouterr().err
    assert QuantisedCpuKernels.fill_weight is in_c and text == generate()


def test_the_quantised_kernels_load_while_a_c_answer_is_in(folder, c_kernels):
    with answer(find("tile"), write(folder, "tile")):
        assert cpu_kernels(bits=8).bits == 8


def test_a_function_is_swapped_under_every_name_and_restored_after_an_error(folder):
    write(folder, "causal_attention", "def causal_attention(q, k, v): return 'mine'")
    original, late = reference.causal_attention, ModuleType("imported_meanwhile")
    with pytest.raises(KeyboardInterrupt), learn.my_code():
        assert attention.causal_attention(0, 0, 0) == reference.causal_attention(0, 0, 0) == "mine"
        late.function, sys.modules[late.__name__] = reference.causal_attention, late
        raise KeyboardInterrupt
    del sys.modules[late.__name__]
    assert attention.causal_attention is reference.causal_attention is late.function is original


def test_stubs_and_untouched_hunts_are_left_out(folder, capsys):
    for name in "gather", "hunt_4", "hunt_5":
        write(folder, name, learn.stub(name) + "# I will do this tomorrow\n")
    with learn.my_code() as mine:
        assert mine.kernels == "auto"
    assert "None of your code is in the engine" in capsys.readouterr().err


def test_a_file_that_does_not_load_is_named_and_the_others_go_in(folder, capsys):
    write(folder, "slot_of", "def slot_of(:")
    write(folder, "free")
    write(folder, "resize")
    with learn.my_code() as mine:
        assert batch.slot_of(1, [2], 4) == 9 and mine.kernels == "auto"
        BlockAllocator(1, 1).free("a")
    assert capsys.readouterr().err.splitlines() == [
        "Left out slot_of: it does not load (SyntaxError). Check it to see why.",
        "Your code ran: BlockAllocator.free (1x).",
        "Not reached by this run: BlockAllocator.resize.",
        "Yet to pass a check, in case the result is wrong: free.",
    ]


def test_half_of_a_batched_exercise_goes_in_and_wins_over_a_hunt(folder, monkeypatch, capsys):
    free = find("free")
    both = replace(free, engine="batched", targets=free.targets + find("resize").targets)
    hunt = Hunt(**vars(free) | {"name": "hunt"}, symptom="", fault=("reversed", "list"))
    monkeypatch.setattr(catalog, "all_chapters", lambda: [Chapter(4, "", (hunt, both))])
    write(folder, "hunt", "def free(self, request_id): return 'hunt'")
    write(folder, "free", learn.stub("free").replace("raise NotImplementedError", "return 1", 1))
    with learn.my_code() as mine, pytest.raises(OutOfBlocksError):
        assert mine.needs_batching and BlockAllocator(1, 1).free("a") == 1
        BlockAllocator(1, 1).resize("a", 2)
    assert "Left out hunt" in capsys.readouterr().err


def test_a_property_a_static_method_and_super_can_be_answers(tmp_path):
    (path := tmp_path / "answer.py").write_text(
        "def num_free_blocks(self): return super().__repr__()\ndef of(token_ids): return token_ids"
    )
    spellings = "cache/block_allocator.py::BlockAllocator.num_free_blocks", "batch.py::Batch.of"
    allocator = BlockAllocator(3, 1)
    with python_answer(path, [Target(spelling) for spelling in spellings]):
        assert allocator.num_free_blocks == repr(allocator) and batch.Batch.of([7]) == [7]
    assert allocator.num_free_blocks == 3


def run_pytest(*options):
    tests = "tests/cache/test_block_allocator.py"
    return python("-m", "pytest", "-q", "-pno:cacheprovider", tests, "-k", "test_free", *options)


def test_pytest_runs_the_learners_code_only_when_asked(folder):
    write(folder, "free", solved_text(find("free")).replace("reversed", "list"))
    assert run_pytest().returncode == 0
    result = run_pytest("--mine")
    assert result.returncode == 1 and "1 failed" in result.stdout
    assert "Your code ran: BlockAllocator.free" in result.stdout


@pytest.mark.parametrize(("text", "words"), [("", "no answers"), ("def free(:", "does not load")])
def test_pytest_does_not_pass_on_the_engines_code_in_place_of_the_learners(folder, text, words):
    write(folder, "free", text)
    result = run_pytest("--mine")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR and words in result.stderr
