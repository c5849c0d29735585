"""llama.cpp on loopback with SmolLM2-135M-Instruct. It speaks both protocols."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

HUB_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_TOKENS = 8192
SECONDS_TO_START = 180

HOW_TO_GET_IT = (
    "llama-server was not found. Run `micromamba create -y -p DIR -c conda-forge 'llama.cpp=*=cpu*'`, "
    "then put DIR/bin on PATH or set EVOH_LLAMA_SERVER=DIR/bin/llama-server."
)


@dataclass(frozen=True)
class RealServer:
    root_url: str
    model: str = "smollm2"

    @property
    def base_url(self):
        """For `openai`. `anthropic` takes `root_url`."""
        return f"{self.root_url}/v1"

    def policy(self, name="openai", **options):
        """A policy's config."""
        base_url = self.base_url if name == "openai" else self.root_url
        return {"name": name, "model": self.model, "base_url": base_url} | options


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as server:
        yield server


@contextlib.contextmanager
def llama_server(folder, *options):
    program = shutil.which(os.environ.get("EVOH_LLAMA_SERVER") or "llama-server")
    if program is None:
        if "EVOH_LLAMA_SERVER" in os.environ:
            pytest.fail("EVOH_LLAMA_SERVER does not name a program.")
        pytest.skip(HOW_TO_GET_IT)
    pytest.importorskip("gguf", reason="Run `pip install gguf` to convert the test model.")
    weights = gguf_file()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = RealServer(f"http://127.0.0.1:{port}")
    command = [program, "-m", weights, "--alias", server.model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(CONTEXT_TOKENS), *options]
    log = folder / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            _wait_until_healthy(server, process, log)
            yield server
        finally:
            process.kill()


def _wait_until_healthy(server, process, log):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        try:
            opener.open(f"{server.root_url}/health", timeout=5).close()
            return
        except OSError:
            time.sleep(0.2)
    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")


def gguf_file():
    """The model in llama.cpp's format, made once. conda-forge's build has no converter."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evoh-tests", "smollm2-135m-q8.gguf")
    if not path.exists():
        from huggingface_hub import snapshot_download

        folder = snapshot_download(HUB_NAME, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.draft")
        _convert(Path(folder), draft)
        draft.replace(path)
    return path


def _convert(folder, path):
    import gguf

    config = json.loads((folder / "config.json").read_bytes())
    heads, kv_heads, layers = (config[f"num_{n}"] for n in ("attention_heads", "key_value_heads", "hidden_layers"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in _tensors(folder / "model.safetensors"):
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """The weights as float32, without torch. A bfloat16 is the upper half of a float32."""
    import numpy
    import safetensors

    for name, tensor in safetensors.deserialize(path.read_bytes()):
        assert tensor["dtype"] == "BF16"
        halves = numpy.frombuffer(tensor["data"], numpy.uint16)
        yield name, (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(tensor["shape"])
