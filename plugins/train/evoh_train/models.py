"""Loads and exports models. A source is a hub name, a folder, or either holding a LoRA adapter."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.peft_utils import find_adapter_config_file

import evoh
from evoh_train.chat import Chat

TRAINER_FILES = ("optimizer*", "scheduler*", "rng_state*", "train*", "pytorch_model_fsdp*", "memory", "progress.json")

transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def choose_dtype(name: str) -> torch.dtype:
    half = name == "bfloat16" or (name == "auto" and torch.cuda.is_available() and torch.cuda.is_bf16_supported())
    return torch.bfloat16 if half else torch.float32


def adapter_base(source: str) -> str | None:
    """The model that an adapter was trained on, or None if the source is a whole model."""
    with _explained(source):
        config = find_adapter_config_file(source)
    return str(evoh.read_json(Path(config), dict)["base_model_name_or_path"]) if config else None


def load_model(source: str, dtype: torch.dtype | str) -> Any:
    """An adapter comes back merged into its base."""
    if base := adapter_base(source):
        from peft import PeftModel

        model = load_model(base, dtype)
        with _explained(source):
            return PeftModel.from_pretrained(model, source).merge_and_unload()
    with _explained(source):
        return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)


def load_tokenizer(source: str) -> Any:
    base = adapter_base(source)
    with _explained(source):
        if base and not transformers.models.auto.tokenization_auto.get_tokenizer_config(source):
            return load_tokenizer(base)
        return transformers.AutoTokenizer.from_pretrained(source)


def load_chat(source: str, model: Any, thinking: bool | None) -> Chat:
    ends = model.generation_config.eos_token_id
    return Chat(load_tokenizer(source), thinking, [ends] if isinstance(ends, int) else ends or ())


def save(model: Any, tokenizer: Any, folder: Path) -> None:
    with evoh.replacing_folder(folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)


def export(source: str, folder: Path) -> None:
    """Write a checkpoint or an adapter as a plain model with its tokenizer, atomically."""
    if adapter_base(source):
        # In bfloat16, most of a small update would be rounded away.
        save(load_model(source, torch.float32), load_tokenizer(source), folder)
    else:
        with evoh.replacing_folder(folder) as draft:
            shutil.copytree(source, draft, ignore=shutil.ignore_patterns(*TRAINER_FILES), dirs_exist_ok=True)


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except evoh.EvohError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise evoh.InputError(
            f"Cannot load the model {source!r}. Name a model on the Hugging Face Hub, a model's folder or a LoRA "
            f"adapter. transformers says: {reason}"
        ) from None
