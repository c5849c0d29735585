"""Reads a run's episodes and its reward config, and scores them again. It writes nothing."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh import InputError, Reward, StageFolder, TrainingProgress, open_run
from evoh.toolkit import interpolate, is_local, load_config, overlay, read_overrides
from evoh_compare.rescoring.effects import Scored, StageEffect, measure

RECORD_TOLERANCE = 1e-6


def rescore(run: str | Path, *overrides: str | Mapping[str, Any]) -> list[StageEffect]:
    """The effect of the run's reward, with these changes, on each stage that has episodes."""
    changes = read_overrides(overrides)
    if stray := sorted(changes.keys() - {"reward"}):
        raise InputError(f"Only the reward can change in a rescore, not {stray[0]!r}. Write reward.TERM.weight=NUMBER.")
    if not isinstance(changes.get("reward") or {}, Mapping):
        raise InputError("`reward` holds terms by name. Write reward.TERM.weight=NUMBER.")
    effects = [_rescore_stage(name, folder, changes) for name, folder in open_run(run).items()]
    if not any(effects):
        raise InputError(f"{run} has no recorded episodes yet.")
    return [effect for effect in effects if effect]


def _rescore_stage(name: str, folder: StageFolder, changes: dict[str, Any]) -> StageEffect | None:
    if next(iter(folder.episodes), None) is None:
        return None
    own, updates = _configured(folder)
    changed = interpolate(overlay({"reward": own}, changes))
    reward = _reward(changed["reward"])
    if not reward.resolved():
        raise InputError(f"{name} has no reward terms. Add one with reward.TERM.weight=1; see `evoh plugins reward`.")
    # Built only if an episode has no reward on record, so that a term since uninstalled can be left out.
    original = functools.cache(lambda: _reward(own))
    updates = updates or max(episode.update or 1 for episode in folder.episodes)
    untouched = own.keys() - (changes.get("reward") or {}).keys()
    scored, drifted = [], set()
    for episode in folder.episodes:
        progress = TrainingProgress(episode.update - 1, updates) if episode.update else TrainingProgress()
        score = reward.score(episode, progress)
        before = math.fsum(episode.rewards.values()) if episode.rewards else original().score(episode, progress).total
        scored.append(Scored((episode.update, episode.task_id), episode.won, before, score))
        for label in untouched & episode.rewards.keys() & score.terms.keys():
            if abs(score.terms[label].contribution - episode.rewards[label]) > RECORD_TOLERANCE:
                drifted.add(label)
    effect = measure(name, scored)
    if drifted:
        effect.warnings.append(
            f"{', '.join(sorted(drifted))} now scores otherwise than in training. Its code has changed, or it was "
            "trained on streams of several episodes, which are scored one by one here."
        )
    if not effect.groups:
        effect.warnings.append("No task was played twice, so there are no groups. Evaluate with repeats=8 for some.")
    return effect


def _configured(folder: StageFolder) -> tuple[dict[str, Any], int | None]:
    """The stage's reward config, and its number of updates if it trains."""
    here = folder.path if folder.path.name not in ("", "..") else folder.path.resolve()
    path = next((each / "config.yaml" for each in (here, here.parent) if (each / "config.yaml").exists()), None)
    config = load_config(path)
    entry = (config.get("stages") or {}).get(here.name) or {}
    record = folder.record()
    identity = record.identity if record else {}
    updates = identity.get("stage", {}).get("updates", entry.get("updates"))
    if "reward" in identity:
        # The stage's own record, since a later command on the same folder rewrites config.yaml.
        terms = {label: _as_config(term) for label, term in identity["reward"].items()}
    else:
        terms = overlay({"reward": config.get("reward") or {}}, {"reward": entry.get("reward", {})})["reward"] or {}
    return terms, updates if isinstance(updates, int) else None


def _reward(config: Any) -> Reward:
    return Reward({label: term for label, term in (config or {}).items() if term not in (None, False)})


def _as_config(identity: Mapping[str, Any]) -> dict[str, Any]:
    """A local file's identity also holds a hash of its source."""
    return {key: value for key, value in identity.items() if key != "source" or not is_local(identity["name"])}
