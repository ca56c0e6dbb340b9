import json
import math
import sys

import pytest
import torch
import torch.nn.functional as F

from nanoinfer import GPT, LLM
from nanoinfer.batch import Batch
from nanoinfer.bench.__main__ import main
from nanoinfer.bench.quality import kl_divergence
from nanoinfer.bench.roofline import step_timing
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.saved.writing import save_quantised
from nanoinfer.plugins.tracing.trace import Trace
from tests.feedback import assert_close

TEXT = "Seven geese flew over the mill, and the miller’s dog barked at each.\n" * 3  # noqa: RUF001


def logs(*rows):
    return torch.tensor(rows).log()


def test_kl_of_the_case_worked_by_hand():
    actual = kl_divergence(logs([0.5, 0.4, 0.1]), logs([0.25, 0.55, 0.2]))
    expected = 0.5 * math.log(2) + 0.4 * math.log(0.4 / 0.55) + 0.1 * math.log(0.5)
    assert_close(actual, [expected], "KL is the sum of log p - log q, weighted by p.")


def test_kl_gives_one_figure_for_each_row_and_0_where_nothing_moved():
    exact = torch.tensor([[1.0, 2.0, 3.0], [0.0, 0.0, 5.0]])
    lesson = "Logits that differ by a constant give the same distribution."
    assert_close(kl_divergence(exact, exact + torch.tensor([[7.0], [-100.0]])), [0, 0], lesson)


def test_kl_is_finite_for_very_unlikely_tokens():
    exact, rounded = torch.tensor([[0.0, -500.0], [0.0, 0.0]]), torch.tensor([[0.0, -200.0]] * 2)
    lesson = "A probability can be too small for a float, though its log is not."
    assert_close(kl_divergence(exact, rounded), [0, 100 - math.log(2)], lesson)


@pytest.fixture
def bench(tiny_model, tmp_path, monkeypatch):
    def bench(content, *flags):
        text, saved = tmp_path / "text", tmp_path / "quality.json"
        text.write_bytes(content)
        flags = "--model", tiny_model, "--quality", text, "--json", saved, *flags
        monkeypatch.setattr(sys, "argv", ["bench", *map(str, flags)])
        main()
        return json.loads(saved.read_text())

    return bench


def test_the_report_has_torchs_figures_for_the_second_half_of_each_window(
    bench, tiny_model, kernels, capsys
):
    saved = bench(TEXT.encode(), "--quantization", "int4", "--kernels", kernels)
    ids = list(TEXT.encode())
    windows = ids[:128], ids[128:]  # the tiny model takes 128 tokens

    def predictions(**options):
        model = GPT.from_pretrained(tiny_model, kernels=kernels, **options)
        logits = [model.run(Batch.of(w), model.new_kv_cache(1, len(w))) for w in windows]
        return torch.cat([rows[len(rows) // 2 : -1] for rows in logits]).log_softmax(dim=-1)

    exact, rounded = predictions(), predictions(quantization="int4")
    truth = torch.tensor([token for w in windows for token in w[len(w) // 2 + 1 :]])
    assert saved["version"] == 1
    assert saved["formats"]["float32"]["kl_divergence"] == 0
    assert saved["formats"]["int4"].pop("bits_per_weight") < 16
    assert saved["formats"]["int4"] == pytest.approx(
        {
            "predictions": len(truth),
            "perplexity": float(F.nll_loss(rounded, truth).exp()),
            "kl_divergence": float(F.kl_div(rounded, exact, None, None, "batchmean", True)),
            "top1_agreement": float((exact.argmax(1) == rounded.argmax(1)).float().mean()),
        },
        rel=0.01,
    )
    assert "KL divergence" in capsys.readouterr().out


def test_a_text_may_be_saved_as_editors_save_it_and_is_read_only_so_far(bench):
    flags = "--dtype", "bfloat16", "--quality-tokens", 101
    expected = bench(TEXT.encode(), *flags)["formats"]["bfloat16"]
    assert expected["predictions"] == 50
    assert expected["kl_divergence"] > 0
    for content in TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n").encode("utf-8-sig"):
        assert bench(content, *flags)["formats"]["bfloat16"] == expected


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"", [], "gives 0 tokens"),
        (b"ab", [], "gives 2 tokens"),
        (b"caf\xe9 au lait", [], "not text in UTF-8"),
        (TEXT.encode("utf-16")[:-1], [], "not text in UTF-8"),
        (b"a text", ["--quantization", "int3"], "int8, int4"),
        (b"a text", ["--model", "./missing", "--kv-cache-dtype", "int3"], "kv_cache_dtype"),
        (b"a text", ["--sweep", "batch"], "Leave out --sweep"),
        (b"a text", ["--load-format", "dummy"], "real weights"),
        (b"a text", ["--quality-tokens", "2"], "--quality-tokens must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_scored_is_refused(bench, content, flags, message):
    with pytest.raises(ValueError, match=message):
        bench(content, *flags)


def test_a_model_that_is_quantised_already_is_not_called_float32(bench, tiny_model, tmp_path):
    save_quantised(LoadConfig(tiny_model, quantization="int8"), tmp_path / "saved")
    with pytest.raises(ValueError, match="is quantised already"):
        bench(TEXT.encode(), "--model", str(tmp_path / "saved"))


def test_the_sweeps_run_the_format_that_was_asked_for(tiny_model, tmp_path, monkeypatch):
    flags = "--model", tiny_model, "--quantization", "int4", "--load-format", "dummy"
    flags += "--sweep", "length", "--lengths", 20, "--json", tmp_path / "b.json"
    monkeypatch.setattr(sys, "argv", ["bench", *map(str, flags)])
    main()
    saved = json.loads((tmp_path / "b.json").read_text())
    assert saved["setup"]["quantization"] == "int4"
    assert saved["length"][0]["logprob_error"] < 0.005, "the reference needs the same weights"


def test_the_roofline_does_not_count_quantised_weights_as_floats(tiny_model):
    llm = LLM(tiny_model, quantization="int8")
    with llm.observe(Trace()) as trace:
        llm.generate("a", use_tqdm=False)
    with pytest.raises(ValueError, match="GPT-2 in floats"):
        step_timing(trace.steps[0])
