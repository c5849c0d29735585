"""What sampling from a local model needs and takes."""

from evoh.toolkit import Spec
from evoh_preflight.forecasts import Needs, PolicyForecast
from evoh_train.policy import Transformers
from evoh_train.sizes import billions

FITS_A_CPU = 0.5
"""Models of up to this many billion parameters are taken to run without a GPU."""
CACHE_GB = 6.0
"""Room for the key-value cache and the activations of a batch."""
SECONDS_PER_TURN = 1.4
"""An 8B model on vLLM, writing the longest reply of a batch: 250 tokens at 4.5 ms, and 0.3 s for the prompts."""
SLOWER_WITHOUT_VLLM = 4


def sampling_seconds(size: float, on_vllm: bool) -> float | None:
    """The time of one batch of replies. On a CPU, only a rehearsal can tell."""
    if size <= FITS_A_CPU:
        return None
    return SECONDS_PER_TURN * max(0.5, size / 8) * (1 if on_vllm else SLOWER_WITHOUT_VLLM)


class LocalModelForecast(PolicyForecast):
    """One GPU that holds the model in bfloat16, unless the model is small enough for a CPU."""

    def needs(self, policy: Spec) -> Needs:
        size = billions(policy.build())
        if size <= FITS_A_CPU:
            return Needs(host_memory=1 + 4 * size)
        return Needs(gpus=1, gpu_memory=2 * size + CACHE_GB, host_memory=4 + 4 * size)

    def batch(self, policy: Spec) -> int:
        local: Transformers = policy.build()
        return local.batch_size

    def seconds_per_reply(self, policy: Spec) -> float | None:
        local: Transformers = policy.build()
        return sampling_seconds(billions(local), on_vllm=local.engine != "transformers")

    def warnings(self, policy: Spec) -> list[str]:
        local: Transformers = policy.build()
        if not local.model or local.is_at_hand():
            return []
        return [f"{local.model} is not on this machine, so its format is untried. Run: evoh check model {local.model}"]
