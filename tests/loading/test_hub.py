"""What is downloaded, and when. A folder stands in for the hub: no test here uses the network."""

import errno
import io
import json
import shutil
from fnmatch import fnmatch
from unittest.mock import Mock

import httpx
import huggingface_hub
import pytest
import torch

from nanoinfer import LLM
from nanoinfer.cluster.launch import with_full_paths
from nanoinfer.loading import download, hub
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.gguf.finding import models_among
from nanoinfer.parallel.driver import as_json
from tests.tiny import save_tiny_model, tiny_weights
from tests.tiny_adapters import save_tiny_adapter
from tests.tiny_gguf import convert
from tests.tiny_llama import save_tiny_llama

COMMIT = "a" * 40


class FakeHub:
    """Serves the files in `remote` as the model "some/model", into a real download cache."""

    def __init__(self, root):
        self.remote, self.downloads, self.real = (
            root / "remote",
            [],
            huggingface_hub.snapshot_download,
        )
        self.bars = []
        self.cache = root / "cache" / "models--some--model"
        self.snapshot = self.cache / "snapshots" / COMMIT

    def fill_cache(self, patterns):
        for folder in self.snapshot, self.cache / "refs":
            folder.mkdir(parents=True, exist_ok=True)
        (self.cache / "refs" / "main").write_text(COMMIT)
        for path in self.remote.iterdir():
            wanted = any(fnmatch(path.name, pattern) for pattern in patterns)
            if wanted and not (self.snapshot / path.name).exists():
                shutil.copy(path, self.snapshot)
                self.downloads.append(path.name)

    def write_list_of_files(self):
        files = {path.name: {"size": 1, "blob_id": COMMIT} for path in self.remote.iterdir()}
        (self.cache / "trees").mkdir(exist_ok=True)
        listing = json.dumps({"format_version": 1, "files": files})
        (self.cache / "trees" / f"{COMMIT}.json").write_text(listing)

    def snapshot_download(self, repository, allow_patterns, tqdm_class, local_files_only=False):
        self.bars += [tqdm_class] * (tqdm_class is not download.NoBar)
        if not local_files_only:
            self.fill_cache(allow_patterns)
            self.write_list_of_files()
        return self.real(repository, allow_patterns=allow_patterns, local_files_only=True)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(fake.cache.parent))
    monkeypatch.setattr("huggingface_hub.snapshot_download", fake.snapshot_download)
    return fake


def test_a_model_in_the_download_cache_needs_no_network(fake, monkeypatch):
    save_tiny_model(fake.remote)
    fake.fill_cache(["*"])
    monkeypatch.setattr(hub, "download", lambda name, weights: f"downloaded {name}")
    assert hub.find_model("some/model") == fake.snapshot

    (fake.snapshot / "model.safetensors").unlink()  # a download cut short
    assert hub.find_model("some/model") == "downloaded some/model"


@pytest.mark.parametrize(
    "listed, missing", [(True, "chat_template.jinja"), (False, "tokenizer_config.json")]
)
def test_what_the_cache_lacks_of_a_model_is_fetched(fake, listed, missing):
    save_tiny_llama(fake.remote)
    for name in "chat_template.jinja", "tokenizer_config.json":
        (fake.remote / name).write_text("{}")
    fake.fill_cache(["*"])
    if listed:
        fake.write_list_of_files()
    (fake.snapshot / missing).unlink()
    assert (hub.find_model("some/model") / missing).exists()


def test_only_one_format_of_the_weights_is_downloaded(fake):
    torch.save(tiny_weights(), save_tiny_model(fake.remote) / "pytorch_model.bin")
    LLM("some/model")
    assert sorted(fake.downloads) == ["config.json", "model.safetensors", "vocab.json"]


def test_a_repository_with_no_safetensors_is_loaded_from_its_bin(fake):
    torch.save(tiny_weights(), save_tiny_model(fake.remote) / "pytorch_model.bin")
    (fake.remote / "model.safetensors").unlink()
    LLM("some/model")
    assert "pytorch_model.bin" in fake.downloads


def test_the_shards_are_downloaded_and_a_stray_file_is_not(fake):
    shutil.copy(save_tiny_model(fake.remote) / "model.safetensors", fake.remote / "a.safetensors")
    index = {"weight_map": dict.fromkeys(tiny_weights(), "a.safetensors")}
    (fake.remote / "model.safetensors.index.json").write_text(json.dumps(index))
    LLM("some/model")
    assert [name for name in fake.downloads if name.endswith("tensors")] == ["a.safetensors"]


def test_a_dummy_downloads_no_weights(fake):
    save_tiny_model(fake.remote)
    LLM("some/model", load_format="dummy")
    assert sorted(fake.downloads) == ["config.json", "vocab.json"]


@pytest.mark.parametrize(
    "settings, cause", [({"vocab_size": 10**12}, "GB"), ({"model_type": "mamba"}, "mamba")]
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_come(fake, settings, cause):
    save_tiny_model(fake.remote, **settings)
    with pytest.raises(ValueError, match=cause):
        LLM("some/model")
    assert "model.safetensors" not in fake.downloads


def test_a_failed_download_says_what_to_do(monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no route\nand a page of detail")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(ValueError, match=r"'nobody/nothing' \(no route\). Check your connection"):
        hub.download("nobody/nothing")


def test_a_gated_model_and_a_full_disk_each_get_their_own_advice(monkeypatch):
    response = httpx.Response(401, request=httpx.Request("GET", "https://example.invalid"))
    for error, advice in (
        (huggingface_hub.errors.GatedRepoError("401", response=response), "licence.*auth login"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left.*HF_HOME"),
    ):
        monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=error))
        with pytest.raises(ValueError, match=advice):
            hub.download("some/model")


@pytest.mark.parametrize("name", ["distilgpt2", "distilbert/distilgpt2"])
def test_a_model_cached_under_its_short_name_is_found(fake, name):
    save_tiny_model(fake.remote)
    fake.fill_cache(["*"])
    home = fake.cache.rename(fake.cache.with_name("models--distilgpt2"))
    assert hub.local_model(name) == home / "snapshots" / COMMIT


def test_the_first_run_shows_one_bar_which_counts_bytes(fake):
    save_tiny_model(fake.remote)
    LLM("some/model")
    (bar,), screen = fake.bars, io.StringIO()
    for name in "huggingface_hub.snapshot_download", "huggingface_hub.snapshot_download.transfer":
        with bar(name=name, desc="theirs", total=9, unit="B", file=screen, disable=False) as shown:
            shown.refresh()
    list(bar(range(3), desc="Fetching 3 files", file=screen))
    assert "Downloading the weights" in screen.getvalue()
    assert "theirs" not in screen.getvalue() and "Fetching" not in screen.getvalue()


@pytest.mark.parametrize(
    ("name", "cause"), [("q4.gguf", "GGUF"), ("adapter_config.json", "LoRA adapter for the model")]
)
def test_a_repository_of_something_else_says_what_it_is(fake, name, cause):
    fake.remote.mkdir()
    (fake.remote / name).write_text("{}")
    with pytest.raises(ValueError, match=cause):
        LLM("some/model")


def test_an_adapter_is_downloaded_once_and_finds_its_base_model(fake, tmp_path, monkeypatch):
    save_tiny_adapter(fake.remote, save_tiny_llama(tmp_path / "base"))
    LLM("some/model")
    assert sorted(fake.downloads) == ["adapter_config.json", "adapter_model.safetensors"]
    monkeypatch.delattr(hub, "download")
    assert LLM("some/model").generate("Hi")


@pytest.fixture
def gguf_repository(fake, tmp_path, monkeypatch):
    source = save_tiny_llama(tmp_path / "source")
    fake.remote.mkdir()
    convert(source, fake.remote / "tiny-Q8_0.gguf", lambda name: "Q8_0", split_max_tensors=12)
    for name in "tiny.q4_0.gguf", "tiny-F16.gguf", "tiny-UD-F16.gguf", "mmproj-Q4_0.gguf":
        convert(source, fake.remote / name)
    names = [path.name for path in fake.remote.iterdir()]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repository: names)
    return fake


def test_a_tag_downloads_the_parts_of_one_gguf_model_once(gguf_repository, monkeypatch):
    fake, parts = gguf_repository, [f"tiny-Q8_0-0000{i}-of-00002.gguf" for i in (1, 2)]
    assert LLM("some/model:q8_0").generate("Hi")
    assert sorted(fake.downloads) == parts
    assert hub.find_model("some/model:Q4_0").name == "tiny.q4_0.gguf"
    assert hub.find_model("some/model:tiny-F16.gguf").name == "tiny-F16.gguf"

    monkeypatch.setattr(hub, "download_gguf", lambda *names: "downloaded")
    assert hub.find_model("some/model:Q8_0") == fake.snapshot / parts[0]
    (fake.snapshot / parts[1]).unlink()
    assert hub.find_model("some/model:Q8_0") == "downloaded"


@pytest.mark.parametrize(
    ("tag", "message"),
    [("F16", "has 2 GGUF models .*: tiny-F16, tiny-UD-F16\\."), ("0_0", "has no .* tiny.q4_0")],
)
def test_a_tag_that_names_no_one_model_is_told_the_choices(gguf_repository, tag, message):
    with pytest.raises(ValueError, match=message):
        LLM(f"some/model:{tag}")
    assert not gguf_repository.downloads


def test_a_tag_means_the_same_whatever_is_in_the_cache(gguf_repository):
    assert hub.find_model("some/model:UD-F16").name == "tiny-UD-F16.gguf"
    with pytest.raises(ValueError, match="has 2 GGUF models"):
        hub.find_model("some/model:F16")


def test_a_whole_file_is_taken_in_place_of_its_parts_and_other_files_are_no_models():
    names = ["m.gguf", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "m-imatrix-Q4_0.gguf"]
    names += ["._m.gguf", "imatrix.gguf", "m.imatrix.gguf", "mmproj-F16.gguf"]
    assert models_among(names) == {"m": ["m.gguf"], "m-imatrix-Q4_0": ["m-imatrix-Q4_0.gguf"]}


@pytest.mark.parametrize("name", ["m.GGUF", "some/model/m.gguf", "hf.co/some/model-GGUF:Q8_0"])
def test_a_gguf_file_that_is_not_there_is_told_both_ways_to_name_one(name):
    with pytest.raises(ValueError, match=r"There is no file .* owner/repository:Q4_K_M"):
        LLM(name)


@pytest.mark.parametrize(
    "passed_on", [with_full_paths, lambda options: as_json(LoadConfig(**options))]
)
def test_other_processes_take_a_folder_called_gpt2_for_the_model_only_if_this_one_does(
    tmp_path, monkeypatch, passed_on
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt2").mkdir()
    assert passed_on({"model": "gpt2"})["model"] == "gpt2"
    (tmp_path / "gpt2" / "config.json").write_text("{}")
    assert passed_on({"model": "gpt2"})["model"] == str(tmp_path / "gpt2")
