import re
import sys

import pytest
import torch

from nanoinfer.kernels import choosing
from nanoinfer.kernels.choosing import (
    check_options,
    choose_backend,
    choose_device,
    choose_dtype,
    choose_kernels,
    unquantised,
)

CPU, GPU = torch.device("cpu"), torch.device("cuda")
PYTHON = f'"{sys.executable}"'

# The value of CC, and what the message says.
NO_BUILD = {
    "no compiler": ("", "no C compiler.*pip install ziglang"),
    "CC is missing": ("no-such-compiler", "no-such-compiler did not start.*Set CC"),
    "CC fails": (f'''{PYTHON} -c "exit('note\\nerror: boom\\nmore')"''', r"\(error: boom\)"),
    "CC fails in silence": (f'{PYTHON} -c "exit(3)"', "exit status 3"),
    "CC is no compiler": (f"{PYTHON} -c pass", "wrote no library"),
    "CC has an open quote": ('"gcc', "CC is not a command"),
}


@pytest.fixture(params=NO_BUILD)
def cause(request, tmp_path, monkeypatch):
    """Makes the build fail, and returns a pattern for the message."""
    cc, pattern = NO_BUILD[request.param]
    monkeypatch.setenv("CC", cc)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("NANOINFER_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    return pattern


def test_auto_is_the_c_kernels_on_a_cpu(c_kernels, caplog):
    assert choose_kernels("auto", CPU).name == "cpu"
    assert not caplog.messages


def test_when_the_build_fails_auto_says_so_in_one_line_and_uses_the_reference(cause, caplog):
    assert choose_kernels("auto", CPU).name == "reference"
    (line,) = "\n".join(caplog.messages).splitlines()
    assert re.match(f"Using the slower reference kernels.*{cause}", line)


def test_kernels_asked_for_by_name_never_fall_back(cause):
    with pytest.raises(ValueError, match=cause):
        choose_kernels("cpu", CPU)


def test_the_reference_needs_no_compiler(cause, caplog):
    assert choose_kernels("reference", CPU).name == "reference"
    assert not caplog.messages


def test_the_c_kernels_are_not_for_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device("auto", kernels="cpu") == CPU
    with pytest.raises(ValueError, match="cannot run on cuda"):
        choose_kernels("cpu", GPU)


def test_other_devices_use_the_reference(caplog):
    assert choose_kernels("auto", torch.device("mps")).name == "reference"
    assert not caplog.messages


def test_without_triton_auto_says_so_in_one_line_and_a_name_is_refused(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "nanoinfer.kernels.gpu.calls", None)
    assert choose_kernels("auto", GPU).name == "reference"
    (line,) = "\n".join(caplog.messages).splitlines()
    assert "pip install triton" in line
    for name in "triton", "cuda":
        with pytest.raises(ValueError, match=f"The {name} kernels need triton"):
            choose_kernels(name, GPU)


def test_a_gpu_without_bfloat16_gets_float16(monkeypatch):
    def dtype_on(capability, asked_for, stored_as):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        return choose_backend("reference", asked_for, "cuda", stored_as, 64).dtype

    monkeypatch.setattr(choosing, "choose_device", lambda *_: GPU)
    assert dtype_on((7, 5), "auto", torch.bfloat16) == torch.float16
    assert dtype_on((7, 5), "auto", torch.float32) == torch.float32
    assert dtype_on((8, 0), "auto", torch.bfloat16) == torch.bfloat16
    with pytest.raises(ValueError, match=r"no bfloat16.*float16"):
        dtype_on((7, 5), "bfloat16", torch.float32)


def test_a_dtype_may_be_named_in_several_ways():
    assert {choose_dtype(name) for name in ("float16", "half", torch.float16)} == {torch.float16}
    assert choose_dtype("auto") is None


def test_an_unknown_name_gets_the_list_of_known_ones():
    with pytest.raises(ValueError, match="auto, reference, cpu"):
        choose_kernels("fast", CPU)
    with pytest.raises(ValueError, match="auto, float32, bfloat16, float16"):
        choose_dtype(torch.float64)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta", None])
def test_a_device_that_cannot_compute_is_refused(device):
    with pytest.raises(ValueError, match="Try auto or cpu"):
        choose_device(device, kernels="auto")


def test_quantised_weights_fall_back_to_the_quantised_reference(cause, caplog):
    kernels = choose_kernels("auto", CPU, quantization="int4")
    assert (kernels.name, kernels.bits) == ("reference", 4)
    assert "slower reference" in caplog.text


def test_on_a_gpu_bf16_uses_the_reference_and_says_so(caplog):
    assert choose_kernels("auto", GPU, quantization="bf16").name == "reference"
    (line,) = caplog.messages
    assert "set dtype to bfloat16" in line
    for name, quantization in ("triton", "bf16"), ("cuda", "int8"):
        with pytest.raises(ValueError, match=f"The {name} kernels cannot multiply {quantization}"):
            check_options(name, "auto", "cpu", quantization)


@pytest.mark.parametrize("name", ["awq", "INT8", "", 8, False, ["int8"]])
def test_an_unknown_quantization_gets_the_list_of_known_ones(name):
    with pytest.raises(ValueError, match="quantization must be one of int8, int4"):
        check_options("auto", "auto", "cpu", name)


def test_a_part_of_a_model_can_stay_unquantised(kernels):
    plain = unquantised(choose_backend(kernels, "auto", "cpu", torch.bfloat16, 64, "int4"))
    assert (plain.kernels.name, plain.quantization) == (kernels, None)
    assert plain.kernels.empty_weight(4, 4, plain.dtype, CPU).dtype == torch.bfloat16
    assert unquantised(plain) is plain
