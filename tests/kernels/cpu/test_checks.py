"""A wrong argument must raise before C sees it, since C would crash or corrupt memory."""

from dataclasses import replace
from unittest.mock import ANY, Mock

import pytest
import torch

from nanoinfer.batch import Chunk, build_batch
from nanoinfer.cache.int8_cache import Int8KVCache
from nanoinfer.cache.kv_cache import KVCache, KVCacheSpec
from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.cpu.launcher import ARGUMENTS
from nanoinfer.kernels.fast_paths import SamplingMetadata
from nanoinfer.kernels.reference_experts import Routing
from nanoinfer.kernels.reference_lora import LoraStack
from nanoinfer.kernels.reference_masked import Mask, Pools
from nanoinfer.kernels.reference_recurrent import DeltaGates, StatePages

ones, ints = torch.ones, torch.tensor
PANEL = 8
CACHE = KVCache(total_blocks=3, block_size=4, n_layer=1, n_head=2, head_dim=6)
BATCH = build_batch([Chunk([0, 0, 0], 0, [2]), Chunk([0], 5, [0, 1])], block_size=4)
PAGED = {"keys": CACHE.keys[0], "values": CACHE.values[0], "batch": BATCH}
DRAW = SamplingMetadata(row=1, top_k=5, noise_key=0, temperature=1.0, top_p=1.0, min_p=0.0)
CHOSEN, SHARES = ints([[0, 3], [2, 1], [3, 2]]), ones(3, 2)
STACKS = {"gate_up": ones(4, 2, 5, PANEL), "down": ones(4, 1, 6, PANEL), "inner": 6}
CODES = Int8KVCache(3, 4, [KVCacheSpec(2, 6)], torch.device("cpu"))
POOLS = Pools(CODES.keys[0], CODES.values[0], CODES.scales[0])
PAGES = StatePages(ints([-1, -1, 1]), ints([-1, 0, 2]), ints([0, 1, 0]), ints([0, 2, 3]), {})
STACK = LoraStack(ones(2, 5, 4), ones(2, 4, 6), ones(2, 4, 2).long())
GATES = DeltaGates(ones(3, 2), ones(3, 2), ones(2), ones(2))

RIGHT = {
    "embed": {"ids": ints([0, 9]), "weight": ones(2, 5, PANEL), "size": 10, "residual": ones(2, 5)},
    "linear": {"x": ones(3, 5), "weight": ones(2, 5, PANEL), "outputs": 10, "bias": ones(10)},
    "layer_norm": {"x": ones(3, 5), "weight": ones(5), "bias": ones(5), "eps": 1e-5},
    "write_kv": {"k": ones(4, 2, 6), "v": ones(4, 2, 6), **PAGED},
    "attention": {"q": ones(4, 2, 6), **PAGED},
    "log_softmax": {"logits": ones(2, 9)},
    "sample": {"logits": ones(2, 9), "draws": [DRAW]},
    "rms_norm": {"x": ones(3, 5), "weight": ones(5), "eps": 1e-5},
    "rope_cos_sin": {"positions": ints([0, 7]), "frequencies": ones(3)},
    "rope": {"x": ones(4, 2, 6), "cos_sin": ones(4, 2, 3)},
    "swiglu": {"x": ones(3, 8)},
    "scale_and_add": {"x": ones(3, 5), "factor": 2.0, "residual": ones(3, 5)},
    "gate": {"x": ones(3, 5), "function": "silu", "y": ones(3, 5)},
    "write_int8_kv": {"k": ones(4, 2, 6), "v": ones(4, 2, 6), "pools": POOLS, "batch": BATCH},
    "masked_attention": {"q": ones(4, 2, 6), "pools": POOLS, "batch": BATCH, "mask": Mask(3)},
    "partial_rope": {"x": ones(4, 2, 6), "cos_sin": ones(4, 2, 1)},
    "causal_conv": {"x": ones(3, 5), "weight": ones(4, 5), "pool": ones(3, 3, 5), "pages": PAGES},
    "delta_rule": dict.fromkeys("qkv", ones(3, 2, 4))
    | {"gates": GATES, "pool": ones(3, 2, 4, 4), "pages": PAGES},
    "lora": {"x": ones(3, 5), "stack": STACK, "slots": ints([1, -1, 0]), "residual": ones(3, 6)},
    "route": {"x": ones(3, 5), "router": ones(4, 5), "top_k": 2, "normalise": True},
    "experts": {"x": ones(3, 5), "routing": Routing(CHOSEN, SHARES), **STACKS},
}

# (the kernel, the argument, a wrong value, what the message says)
WRONG = [
    ("embed", "ids", ints([0, 10]), "from 0 to 9, but one is 10"),
    ("embed", "ids", ints([0, -1]), "one is -1"),
    ("embed", "ids", ints([0, 1.5]), "need ids"),
    ("embed", "ids", ints([0, 1]).int(), "need ids"),
    ("embed", "ids", ints([0, 1]).to("meta"), "need ids"),
    ("embed", "size", 17, "need weight"),
    ("embed", "weight", ones(10), "need weight"),
    ("embed", "residual", ones(1, 5), "need residual"),
    ("linear", "x", ones(3, 5).double(), "need x"),
    ("linear", "x", ones(5, 3).T, "need x"),
    ("linear", "x", ones(1, 5).expand(3, 5), "need x"),
    ("linear", "x", ones(3, 5, device="meta"), "need x"),
    ("linear", "x", ones(1, 3, 5), "need x with 2 dimensions"),
    ("linear", "x", ones(3, 6), "need weight"),
    ("linear", "weight", ones(10, 5), "need weight"),
    ("linear", "weight", ones(2, 5, PANEL).to(torch.int8), "not torch.int8"),
    ("linear", "outputs", 17, "need weight"),
    ("linear", "bias", ones(9), "need bias"),
    ("linear", "bias", ones(10).half(), "need bias"),
    ("linear", "activation", "relu", "relu"),
    ("linear", "residual", ones(10), "need residual"),
    ("layer_norm", "x", ones(5), "need x with 2 dimensions"),
    ("layer_norm", "weight", ones(4), "need weight"),
    ("layer_norm", "bias", ones(10)[::2], "need bias"),
    ("write_kv", "k", ones(3, 2, 6), "need k"),
    ("write_kv", "v", ones(4, 2, 2, 6)[:, :, 0], "need v"),
    ("attention", "q", ones(4, 3, 6), "3 heads of q cannot share 2"),
    ("attention", "q", ones(4, 0, 6), "0 heads of q cannot share 2"),
    ("attention", "q", ones(4, 12), "need q with 3 dimensions"),
    ("attention", "q", ones(4, 2, 6).half(), "need q"),
    ("attention", "q", ones(4, 6, 2).transpose(1, 2), "need q"),
    ("log_softmax", "logits", ones(9, 2).T, "need logits"),
    ("log_softmax", "logits", ones(9), "need logits with 2 dimensions"),
    ("sample", "logits", ones(2, 9).half(), "need logits"),
    ("rms_norm", "x", ones(5), "need x with 3 dimensions"),
    ("rms_norm", "x", ones(5, 3).T, "need x"),
    ("rms_norm", "weight", ones(4), "need weight"),
    ("rope_cos_sin", "positions", ints([0, 7]).int(), "need positions"),
    ("rope_cos_sin", "frequencies", ones(3).double(), "need frequencies"),
    ("rope", "x", ones(4, 2, 7), "need x"),
    ("rope", "x", ones(2, 4, 6).transpose(0, 1), "need x"),
    ("rope", "cos_sin", ones(3, 2, 3), "need cos_sin"),
    ("swiglu", "x", ones(3, 7), "need x"),
    ("swiglu", "x", ones(3, 16)[:, :8], "need x"),
    ("scale_and_add", "residual", ones(2, 5), "need residual"),
    ("scale_and_add", "residual", ones(4), "need residual"),
    ("gate", "function", "relu", "relu"),
    ("gate", "x", ones(5, 3).T, "need x"),
    ("gate", "y", ones(2, 5), "need y"),
    ("partial_rope", "cos_sin", ones(4, 2, 4), "need cos_sin"),
    ("write_int8_kv", "pools", POOLS._replace(scales=None), "have scales"),
    ("write_int8_kv", "pools", POOLS._replace(scales=ones(2, 2, 2, 4)), "need scales"),
    ("masked_attention", "pools", POOLS._replace(scales=None), "not torch.int8"),
    ("masked_attention", "pools", Pools(*CACHE.keys, *CACHE.values, POOLS.scales), "have scales"),
    ("masked_attention", "mask", Mask(-1), "at least one token"),
    ("masked_attention", "mask", Mask(2, bidirectional=True), "looks only back"),
    ("causal_conv", "weight", ones(17, 5), "from 1 to 16 taps"),
    ("causal_conv", "pool", ones(3, 2, 5), "need pool"),
    ("causal_conv", "pool", ones(2, 3, 5), "from 0 to 1"),
    ("causal_conv", "pages", PAGES._replace(offsets=ints([1, 2, 0]), memo={}), "same chunks"),
    (
        "delta_rule",
        "pages",
        PAGES._replace(query_start_loc=ints([0, 2, 4]), memo={}),
        "same chunks",
    ),
    ("delta_rule", "pages", PAGES._replace(sources=ints([-2, -2, 1]), memo={}), "from 0 to 2"),
    ("delta_rule", "k", ones(3, 3, 4), "cannot share 3"),
    ("delta_rule", "gates", GATES._replace(log_rate=ones(1)), "need log_rate"),
    ("lora", "slots", ints([1, 2, 0]), "from 0 to 1"),
    ("lora", "slots", ints([1, -2, 0]), "from 0 to 1"),
    ("lora", "slots", ints([1, 0]), "need slots"),
    ("lora", "x", ones(3, 4), "need a"),
    ("lora", "stack", STACK._replace(a=STACK.a.half()), "need a"),
    ("lora", "stack", STACK._replace(spans=STACK.spans[:1]), "need spans"),
    ("lora", "residual", ones(3, 5), "need residual"),
    ("route", "router", ones(4, 6), "need router"),
    ("route", "top_k", 5, "cannot choose 5 of 4"),
    ("experts", "routing", Routing(CHOSEN + 1, SHARES), "one is 4"),
    ("experts", "routing", Routing(CHOSEN.int(), SHARES), "need experts"),
    ("experts", "routing", Routing(CHOSEN, ones(3, 1)), "need shares"),
    ("experts", "down", ones(3, 1, 6, PANEL), "need down"),
    ("experts", "down", ones(4, 1, 6, PANEL).half(), "same format"),
    ("experts", "inner", 9, "need gate_up"),
]
WRONG += [
    (kernel, *case)
    for kernel in ("write_kv", "attention")
    for case in [
        ("keys", ones(3, 4, 2, 6), "need keys"),
        ("keys", ones(12, 2, 6), "need keys with 4 dimensions"),
        ("values", CACHE.values[0][:2], "need values"),
        ("values", CACHE.values[0].half(), "need values"),
        ("batch", replace(BATCH, slot_mapping=ints([8, 9, 10, 12])), "slots .* one is 12"),
        ("batch", replace(BATCH, slot_mapping=ints([8, 9, 10, -1])), "slots .* one is -1"),
        ("batch", replace(BATCH, slot_mapping=ints([8, 9, 10])), "need slot_mapping"),
        ("batch", replace(BATCH, block_tables=ints([[2, 0], [0, 3]])), "blocks .* one is 3"),
        ("batch", replace(BATCH, block_tables=ints([[0] * 600, [0] * 599 + [3]])), "one is 3"),
        ("batch", replace(BATCH, block_tables=ints([[0] * 600, [0] * 599 + [-1]])), "one is -1"),
        ("batch", replace(BATCH, block_tables=BATCH.block_tables.int()), "need block_tables"),
        ("batch", replace(BATCH, block_tables=ints([2, 0])), "need block_tables"),
        ("batch", replace(BATCH, seq_lens=ints([3, 9])), "seq_lens .* one is 9"),
        ("batch", replace(BATCH, seq_lens=ints([2, 6])), "query_start_loc"),
        ("batch", replace(BATCH, query_start_loc=ints([0, 3, 5])), "query_start_loc"),
        ("batch", replace(BATCH, query_start_loc=ints([1, 3, 4])), "query_start_loc"),
        ("batch", replace(BATCH, query_start_loc=ints([0, 0, 4])), "query_start_loc"),
    ]
]
WRONG += [
    ("sample", "draws", [DRAW, DRAW._replace(**{field: value})], "is not valid for sampling")
    for field, values in {
        "row": [-1, 2, 0.5],
        "top_k": [0.5],
        "noise_key": [-1, 2**64],
        "temperature": [-1.0, torch.nan, torch.inf],
        "top_p": [0.0, torch.nan],
        "min_p": [-0.1, 1.1, torch.nan],
    }.items()
    for value in values
]


@pytest.fixture
def stand_in():
    """Kernels whose C functions only note that they were called."""
    return CpuKernels(
        Mock(panel_width=lambda: PANEL, tile_rows=lambda: 6, experts_group_rows=lambda: 4)
    )


@pytest.mark.parametrize(
    "kernel", [name for name in ARGUMENTS if not name.startswith(("quantised", "packed", "gguf"))]
)
def test_right_arguments_reach_c(stand_in, kernel):
    getattr(stand_in, kernel)(**RIGHT[kernel])
    library = stand_in.launcher.library
    library.launch.assert_called_once_with(getattr(library, kernel), ANY, torch.get_num_threads())


@pytest.mark.parametrize(("kernel", "argument", "value", "message"), WRONG)
def test_a_wrong_argument_never_reaches_c(stand_in, kernel, argument, value, message):
    for _ in "first try", "a failed check must not be remembered as done":
        with pytest.raises(ValueError, match=message):
            getattr(stand_in, kernel)(**RIGHT[kernel] | {argument: value})
    stand_in.launcher.library.launch.assert_not_called()


def test_a_batch_that_fitted_one_cache_is_checked_again_for_a_smaller_one(stand_in):
    stand_in.attention(**RIGHT["attention"])
    with pytest.raises(ValueError, match="slots"):
        stand_in.attention(ones(4, 2, 6), CACHE.keys[0][:2], CACHE.values[0][:2], BATCH)


def test_torchs_default_dtype_does_not_shrink_the_room_for_a_result(stand_in):
    torch.set_default_dtype(torch.float16)
    try:
        assert stand_in.linear(**RIGHT["linear"]).dtype is torch.float32
    finally:
        torch.set_default_dtype(torch.float32)
