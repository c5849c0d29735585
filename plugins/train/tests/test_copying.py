import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import evoh

WORDS = [first + second for first in ("ba", "de", "fi", "go", "ku", "la", "me", "ni") for second in "prstvwxz"]


def initialised(folder, **options):
    """The model of an `init` stage whose vocabulary has a token for each of WORDS."""
    rows = [{"prompt": f"say {word} 1", "completion": f"said {word} 1"} for word in WORDS]
    folder.mkdir()
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stage = {"episodes": str(folder / "rows.jsonl"), "phrases": 0, "layers": 2} | options
    evoh.run({"env": "probe", "stages": {"init": stage}, "report": False}, out=folder / "run")
    weights = folder / "run/init/weights"
    return AutoModelForCausalLM.from_pretrained(weights), AutoTokenizer.from_pretrained(weights)


def share_continued(model, tokenizer):
    """Shown twelve words and then one of them again, how often the model goes on with the word that followed it."""
    rng = random.Random(0)
    right = 0
    for _ in range(100):
        words, again = rng.sample(WORDS, 12), rng.randrange(11)
        ids = tokenizer(" " + " ".join([*words, words[again]]), return_tensors="pt").input_ids
        with torch.no_grad():
            right += tokenizer.decode(model(ids).logits[0, -1].argmax()).strip() == words[again + 1]
    return right / 100


@pytest.mark.slow
def test_a_model_made_with_copying_continues_what_it_has_seen_once(tmp_path):
    assert share_continued(*initialised(tmp_path / "plain")) < 0.2
    assert share_continued(*initialised(tmp_path / "copying", copying=100)) > 0.6


def test_copying_is_refused_for_one_layer(tmp_path):
    with pytest.raises(evoh.InputError, match="copying needs at least 2 layers"):
        initialised(tmp_path / "flat", copying=100, layers=1)
