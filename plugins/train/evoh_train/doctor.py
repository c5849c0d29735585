"""What `evoh doctor` checks for training."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import evoh
from evoh_train.libraries import INSTALL, LIBRARIES, missing


def check_libraries() -> evoh.Diagnosis:
    """Import the trainers, since an installed library may still not load."""
    fix = f"Install the extra [train] again. In a checkout: {INSTALL}"
    if absent := missing():
        return evoh.Diagnosis(None, f"Not installed: {', '.join(absent)}. Only local models need them.")
    releases = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    try:
        import_module("evoh_train.grpo.trainer")
        import_module("evoh_train.sft.trainer")
    except Exception as error:
        return evoh.Diagnosis(False, f"The trainers cannot be imported with {releases}: {error}", fix)
    return evoh.Diagnosis(True, f"{releases}. Configs for accelerate are in {Path(__file__).with_name('launchers')}.")


def check_gpu() -> evoh.Diagnosis:
    """Multiply two matrices on each GPU that torch sees."""
    if "torch" in missing():
        return evoh.Diagnosis(None, "Without torch, no GPU can be used.")
    import torch

    if not torch.cuda.is_available():
        reason = "torch sees no GPU" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
        return evoh.Diagnosis(None, f"{reason}. The experiments `quickstart` and `cpu` need none.")
    cards = []
    for index in range(torch.cuda.device_count()):
        try:
            matrix = torch.ones(8, 8, device=f"cuda:{index}")
            (matrix @ matrix).sum().item()
        except RuntimeError as error:
            return evoh.Diagnosis(
                False, f"GPU {index} cannot compute: {error}", "Install the build of torch that fits the driver."
            )
        card = torch.cuda.get_device_properties(index)
        cards.append(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)")
    return evoh.Diagnosis(True, f"{', '.join(cards)}; vLLM is {'installed' if find_spec('vllm') else 'not installed'}.")
