"""Runs evoh on CPU processes along the paths that GPUs take: FSDP, TRL's own head, and a stand-in for vLLM."""

import os

from accelerate import PartialState
from accelerate.utils import DistributedType
from fake_vllm import patches

from evoh.cli.main import main
from evoh_train import training

start = PartialState.__init__


def start_as_gpus(self, *args, **kwargs):
    """Torch shards on CPUs too, but accelerate offers it to GPUs alone."""
    start(self, *args, **kwargs)
    if self.distributed_type == DistributedType.MULTI_CPU and os.environ.get("ACCELERATE_USE_FSDP"):
        self.distributed_type = DistributedType.MULTI_GPU


PartialState.__init__ = start_as_gpus
training.score_labels_only = lambda *args: None
for patch in patches(os.environ["SERVED"]):
    setattr(*patch)
main()
