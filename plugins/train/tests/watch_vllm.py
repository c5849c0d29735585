"""Adapts vLLM's CPU build to weight updates, and writes what each rank's engines do to the folder in WATCHED."""

import gc
import json
import os
from pathlib import Path

import torch
import vllm
from torch.distributed.fsdp import FSDPModule
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
from vllm.model_executor.layers import utils

from evoh_train.grpo.trainer import EpisodeTrainer


def note(**facts):
    with Path(os.environ["WATCHED"], f"{os.environ.get('RANK', 0)}.jsonl").open("a") as file:
        file.write(json.dumps(facts) + "\n")


def keep_layers_updatable():
    """The CPU build repacks its linear layers, after which they cannot take new weights."""
    utils.dispatch_cpu_unquantized_gemm = lambda layer, remove_weight: setattr(
        layer, "cpu_linear", torch.nn.functional.linear
    )


def avoid_shared_memory():
    """With AVX-512, ranks would talk through files of a fixed name in /dev/shm. A kill leaves those in the way."""
    CpuCommunicator._all_group_ranks_share_shm_group_name = lambda self: False


def install():
    keep_layers_updatable()
    avoid_shared_memory()
    start_engine, generate, start_trainer = vllm.LLM.__init__, vllm.LLM.generate, EpisodeTrainer.__init__

    def started(self, **options):
        gc.collect()
        kinds = [type(each) for each in gc.get_objects()]
        alive = {"trainers": kinds.count(EpisodeTrainer), "engines": kinds.count(vllm.LLM) - 1}
        start_engine(self, **options)
        note(event="engine", tensor_parallel=options.get("tensor_parallel_size", 1), **alive)

    def generated(self, prompts, **options):
        note(event="batch", prompts=len(prompts))
        return generate(self, prompts, **options)

    def trainer_started(self, *args):
        start_trainer(self, *args)
        sharded = [type(each).__name__ for each in self.ref_model.modules() if isinstance(each, FSDPModule)]
        note(event="reference", sharded=sharded, dtype=str(self.ref_model.dtype))
        # Two small updates hardly move the weights. From zeros, only a real transfer makes vLLM agree with the trainer.
        for weight in self.colocated_engine.llm_engine.model_executor.driver_worker.model_runner.model.parameters():
            weight.data.zero_()

    vllm.LLM.__init__, vllm.LLM.generate, EpisodeTrainer.__init__ = started, generated, trainer_started
