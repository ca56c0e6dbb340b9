"""The folder that holds the peers and their models. Each part is made when it is first needed.

env/                the peers' Python
llama_cpp_python-*/ llama.cpp's source, and llama.cpp/ its build
models/gpt2/        the model in each engine's formats
quality/            the exact logits, and each KL divergence that has been measured
logs/               what each engine printed
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import random_models
from benchmarks.race.baselines import BASELINES, IK, MODELS, OURS, RANDOM_MODEL
from benchmarks.race.worker import Worker
from nanoinfer import __version__
from nanoinfer.loading.hub import find_model

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
LLAMA_CPP_PYTHON = "0.3.38"
CMAKE_FLAGS = [
    "-DCMAKE_BUILD_TYPE=Release",
    *[f"-DGGML_{name}=ON" for name in ("NATIVE", "LLAMAFILE", "CPU_REPACK", "OPENMP")],
    *[f"-DLLAMA_BUILD_{name}=OFF" for name in ("SERVER", "APP", "TESTS", "EXAMPLES")],
    *["-DBUILD_SHARED_LIBS=ON", "-DLLAMA_OPENSSL=OFF"],
]


class WorkFolder:
    def __init__(self, folder: Path, ik_llama: Path | None = None) -> None:
        self.folder = folder.resolve()
        self.ik_llama = ik_llama and ik_llama.resolve()  # its llama-batched-bench, ready built
        self.python = self.folder / "env/bin/python"
        self.llama_source = self.folder / f"llama_cpp_python-{LLAMA_CPP_PYTHON}"
        self.llama_build = self.folder / "llama.cpp"
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)

    def install_peers(self) -> None:
        installed = self.folder / "env" / REQUIREMENTS.name
        if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
            run(sys.executable, "-m", "venv", self.folder / "env")
            run(self.python, "-m", "pip", "install", "--no-deps", "--requirement", REQUIREMENTS)
            shutil.copyfile(REQUIREMENTS, installed)

    def build_llama_cpp(self) -> None:
        if (self.llama_build / "bin/libllama.so").exists():
            return
        if not shutil.which("cmake"):
            raise SystemExit("Building llama.cpp needs cmake and a C++ compiler. Install them.")
        flags = "--no-deps", "--no-binary", "llama-cpp-python", "--dest", self.folder
        run(self.python, "-m", "pip", "download", *flags, f"llama-cpp-python=={LLAMA_CPP_PYTHON}")
        with tarfile.open(f"{self.llama_source}.tar.gz") as archive:
            archive.extractall(self.folder, filter="data")
        source = self.llama_source / "vendor/llama.cpp"
        run("cmake", "-S", source, "-B", self.llama_build, *CMAKE_FLAGS)
        run("cmake", "--build", self.llama_build, "--target", "llama", "-j", os.cpu_count())

    def worker(self, engine: str) -> Worker:
        module = BASELINES[engine].module
        log = self.folder / "logs" / f"{engine}.log"
        if engine.startswith(IK):
            return Worker(Path(sys.executable), module, {"IK_LLAMA": str(self.ik_llama)}, log)
        if engine in (OURS, "transformers"):  # the project pins a newer one than the converters
            return Worker(Path(sys.executable), module, {}, log)
        self.install_peers()
        if engine == "llama.cpp":
            self.build_llama_cpp()
        environment = {
            "PYTHONPATH": str(self.llama_source),
            "LLAMA_CPP_LIB_PATH": str(self.llama_build / "bin"),
        }
        return Worker(self.python, module, environment, log)

    def checkpoint(self, model: str) -> Path:
        """Return the folder of the model as transformers saves it."""
        if model != RANDOM_MODEL:
            return find_model(MODELS[model])
        folder = self.folder / "models" / model / "random"
        if not folder.exists():
            config = random_models.LLAMA_1B | {"architectures": ["LlamaForCausalLM"]}
            with unfinished(folder) as new:
                new.rmdir()
                random_models.save_random_model(new, config | {"dtype": "float16"}, torch.float16)
                random_models.save_tokenizer_json(new, config["vocab_size"])
        return folder

    def source(self, engine: str, model: str, kind: str) -> Path:
        """Return the folder from which an engine converts the model to that kind of format."""
        if engine == "OpenVINO" and kind.startswith("int"):
            return self.convert(engine, model, {"format": "fp16"})
        if model == "gpt2" and engine != "transformers":  # its own file breaks the converters
            return self.convert("transformers", model, {"format": "float32"})
        return self.checkpoint(model)

    def convert(self, engine: str, model: str, settings: dict) -> Path:
        """Return the folder of the model in the format that `settings` name."""
        engine = settings.get("converter", engine)
        folder = self.folder / "models" / model / f"{engine}-{settings['format']}"
        if not folder.exists():
            source = self.source(engine, model, settings["format"])
            print(f"Converting {model} for {folder.name}", file=sys.stderr)
            with ExitStack() as stack:
                new = stack.enter_context(unfinished(folder))
                if (engine, model) == ("llama.cpp", RANDOM_MODEL):
                    exact = folder.with_name("llama.cpp.gguf")  # which its `convert` starts from
                    stack.callback(exact.unlink, missing_ok=True)
                    random_models.save_as_gguf(source, exact)
                stack.enter_context(self.worker(engine)).call("convert", source, new, settings)
        return folder

    def files(self, engine: str, model: str, settings: dict) -> Path:
        """Return the folder that an engine loads with these settings."""
        if "format" in settings:
            return self.convert(engine, model, settings)
        return self.checkpoint(model)

    @contextmanager
    def load(self, engine: str, model: str, settings: dict) -> Iterator[Worker]:
        folder = self.files(engine, model, settings)
        with self.worker(engine) as worker:
            worker.call("load", folder, settings, len(os.sched_getaffinity(0)))
            yield worker


@contextmanager
def unfinished(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` only if it is filled without an error."""
    new = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        new.rename(folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def run(*command: object) -> None:
    words = list(map(str, command))
    if subprocess.run(words, stdout=sys.stderr).returncode:
        raise SystemExit(f"This failed: {' '.join(words)}")


def versions(engines: list[str], ik_llama: Path | None) -> dict[str, str]:
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", REQUIREMENTS.read_text(), re.MULTILINE))
    pins |= {"nanoinfer": __version__, "llama-cpp-python": LLAMA_CPP_PYTHON}
    pins |= {name: version(name) for name in ["torch", *{"transformers"} & set(engines)]}
    if ik_llama:
        printed = subprocess.run([ik_llama, "--version"], capture_output=True, text=True).stderr
        pins[IK] = [*re.findall(r"^version: (.*)", printed, re.MULTILINE), "unknown"][0]
    packages = ["torch", *(BASELINES[engine].package for engine in engines)]
    return {name: pins[name] for name in packages if name in pins}
