"""What the two trainers share: the model, the optimiser, quiet output, and checkpoints that resume."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from transformers import PrinterCallback, TrainerCallback, set_seed

import evoh
from evoh_train.checkpoints import Checkpoints
from evoh_train.models import adapter_base, add_end_tokens, choose_dtype, export, load_chat, load_model
from evoh_train.muon import muon_for
from evoh_train.options import Training
from evoh_train.policy import Transformers
from evoh_train.ranks import Ranks
from evoh_train.sharding import ShardedCheckpoints
from evoh_train.trained_with import write_settings
from evoh_train.trl_internals import score_labels_only, scoring_models


class Setup:
    """The starting model of a training stage, and the settings of its trainer."""

    def __init__(self, stage: Training, job: evoh.Job, policy: Transformers) -> None:
        self.stage, self.job, self.policy = stage, job, policy
        source = policy.prepare()
        self._on_cpu = not torch.cuda.is_available()
        self.ranks = Ranks()
        self.advance: Callable[[int, str], None] = lambda steps, status: None
        self.checkpoints = Checkpoints(job.folder.path)
        self.resumed_at = self.ranks.lead(self._rewind)
        self._dtype = choose_dtype(policy.dtype)
        # A launcher's setting would otherwise change the results without a trace in the config.
        os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
        source = self.ranks.lead(lambda: self._as_whole_model(source))
        set_seed(evoh.derive_seed(job.seed, "train"))
        # Weights that are trained stay in float32, and only the arithmetic is in bfloat16.
        self.model = load_model(source, self._dtype if stage.lora else torch.float32)
        self.chat = load_chat(source, policy.thinking)

    def arguments(self, steps: int, save_every: int) -> dict[str, Any]:
        """The part of TRL's config that SFT and GRPO have in common."""
        stage = self.stage
        return {
            "output_dir": str(self.checkpoints.draft),
            "max_steps": steps,
            "learning_rate": stage.learning_rate,
            "lr_scheduler_type": "constant_with_warmup" if stage.schedule == "constant" else stage.schedule,
            "warmup_steps": int(stage.warmup * steps),
            "weight_decay": stage.weight_decay,
            "max_grad_norm": stage.max_grad_norm,
            "activation_checkpointing": stage.gradient_checkpointing,
            "bf16": self._dtype == torch.bfloat16,
            "use_cpu": self._on_cpu,
            "seed": evoh.derive_seed(self.job.seed, "train"),
            "save_steps": save_every,
            "report_to": "none",
            "disable_tqdm": True,
            "remove_unused_columns": False,
            "dataloader_pin_memory": False,
            "ddp_find_unused_parameters": False,
            "ddp_broadcast_buffers": False,
        }

    def components(self) -> dict[str, Any]:
        """The arguments that both of TRL's trainers take beside their config."""
        lora = self.stage.lora
        adapter = lora and LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        return {"model": self.model, "processing_class": self.chat.tokenizer, "peft_config": adapter}

    def train(self, trainer: "Resumable") -> None:
        if self.resumed_at:
            self.ranks.lead(lambda: evoh.say(f"{self.job.name}: resuming after step {self.resumed_at}"))
        if self.resumed_at >= trainer.args.max_steps:
            return
        with contextlib.ExitStack() as stack:
            if self.job.leader:
                bar = evoh.progress(self.job.name, trainer.args.max_steps, self.resumed_at)
                self.advance = stack.enter_context(bar)
            trainer.resume(self.checkpoints.path(self.resumed_at) if self.resumed_at else None)

    def export(self, step: int) -> None:
        """Make this checkpoint's model the stage's `weights`."""
        with evoh.replacing_folder(self.job.folder.weights) as draft:
            export(str(self.checkpoints.finished(step)), draft)
            add_end_tokens(draft, (self.chat.end_of_turn, self.chat.end_of_calls))
            write_settings(draft, self.job)
        self.checkpoints.clear_draft()

    def diverged(self, step: int) -> evoh.EvohError:
        last = self.checkpoints.latest()
        kept = f"The last good checkpoint is {self.checkpoints.path(last)}." if last else "No checkpoint was saved yet."
        return evoh.EvohError(
            f"Training stopped at step {step} of {self.job.name!r}: the loss, gradient or weights are not finite. "
            f"{kept} Try a lower learning_rate."
        )

    def _rewind(self) -> int:
        self.checkpoints.clear_draft()
        step = self.checkpoints.resume_point()
        self.job.rewind(step or -1)
        return step

    def _as_whole_model(self, source: str) -> str:
        """TRL and vLLM reload the starting model from its path, where an adapter would be lost."""
        if not adapter_base(source):
            return source
        merged = self.job.folder.path.absolute() / "start"
        if not merged.exists():
            with evoh.replacing_folder(merged) as draft:
                export(source, draft)
        return str(merged)


class Resumable(ShardedCheckpoints):
    """Mixed into TRL's trainers. Subclasses call `adopt` once they are constructed."""

    status = ""
    """Shown beside the progress bar."""

    def adopt(self, setup: Setup, temperature: float = 1.0) -> None:
        self.setup = setup
        self.remove_callback(PrinterCallback)
        self.add_callback(_Events(self))
        if self.args.device.type == "cpu":
            for model in scoring_models(self):
                score_labels_only(model.get_base_model() if isinstance(model, PeftModel) else model, temperature)

    def after_step(self, step: int) -> None:
        """Called on every rank after each of the trainer's steps, before any checkpoint. It advances the bar."""

    def complete_checkpoint(self, folder: Path) -> Sequence[int]:
        """Add to a drafted checkpoint, on the first rank, and return the older ones to keep."""
        return ()

    def create_optimizer(self, model: Any = None) -> Any:
        stage, model = self.setup.stage, model or self.model
        if self.optimizer is None and stage.optimizer == "muon":
            self.optimizer = muon_for(model, stage.learning_rate, stage.weight_decay)
        return super().create_optimizer(model)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """TRL would write one for every checkpoint."""

    def floating_point_ops(self, inputs: Any) -> int:
        """Counting them walks the whole model at every step."""
        return 0


class _Events(TrainerCallback):
    def __init__(self, trainer: Resumable) -> None:
        self._trainer, self._setup = trainer, trainer.setup

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._trainer.after_step(state.global_step)
        if control.should_save:
            weights = [each.detach() for each in kwargs["model"].parameters() if each.requires_grad]
            if not math.isfinite(number(torch.nn.utils.get_total_norm(weights))):
                raise self._setup.diverged(state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        checkpoints, step = self._setup.checkpoints, state.global_step

        def commit() -> None:
            write_settings(checkpoints.drafted(step), self._setup.job)
            checkpoints.commit(step, self._trainer.complete_checkpoint(checkpoints.drafted(step)))

        self._trainer.accelerator.wait_for_everyone()
        self._setup.ranks.lead(commit)


def number(tensor: Any) -> float:
    """Under FSDP, each rank holds only a part of a norm."""
    return float(tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor)
