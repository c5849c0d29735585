"""Learns a tokenizer that spends few tokens on an environment's text, and leaves whole what a model must copy.

Words and numbers are tokens. Frequent runs of the text between an action's arguments become single tokens too.
A word is the same token with or without a space before it: a missing space is written as a mark, which joins the
text on its left. Anything else falls back to bytes, so all text survives the round trip.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import evoh
from evoh_train import tiny_tools

PAD, REPLY, END = "<|pad|>", "<|reply|>", "<|end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{{ {'user': '<|reply|>', 'assistant': '<|end|>'}.get(message.role, '\n') }}{% endfor %}"
)

NO_SPACE = "\ufdd0"
"""A Unicode noncharacter. Where text really holds one, it is escaped with an exclamation mark."""
_UNSPACED_WORD = r"(?<=[^A-Za-z ])(?=[A-Za-z])"
_PIECE = re.compile(r" ?[A-Za-z]+|[ -]?[0-9]+|.", re.DOTALL)

FIXED_SHARE = 0.9
"""A word in this share of a verb's commands belongs to the verb, as "to" does to "go"."""
PHRASE_SHARE = 0.002
"""A phrase or a system prompt gets a token only if it occurs this often per call."""
MOST_WORDS = 20_000

Run = tuple[str, ...]


def learn_tokenizer(calls: Sequence[evoh.Call], commands: Iterable[str], phrases: int) -> Any:
    """`commands` are those that the environment accepted. Their arguments are never merged with other text."""
    least = max(2, round(PHRASE_SHARE * len(calls)))
    systems = Counter(f"{call.prompt.system}\n" for call in calls if call.prompt.system)
    systems.update(tiny_tools.offer_text(call.prompt.tools) for call in calls if call.prompt.tools)
    # Such a token bypasses the escaping of the mark.
    constant = [text for text, count in systems.most_common() if count >= least and NO_SPACE not in text]
    texts = Counter(text for call in calls for text in _texts(call))
    texts.update({text: count for text, count in systems.items() if text not in constant})
    arguments = _arguments(commands)
    words: Counter[str] = Counter(arguments)
    runs: Counter[Run] = Counter()
    for text, count in texts.items():
        pieces = _pieces(text)
        words.update(pieces)
        for atomic, run in itertools.groupby(pieces, lambda piece: piece in arguments or piece[-1].isdigit()):
            if not atomic:
                runs[tuple(run)] += count
    counts = Counter(dict(words.most_common(MOST_WORDS))) | _merge(runs, phrases, least)
    tokenizer = _build(counts, constant)
    if any(call.prompt.tools for call in calls):
        tokenizer.chat_template, tokenizer.response_template = tiny_tools.CHAT_TEMPLATE, tiny_tools.RESPONSE_TEMPLATE
    return tokenizer


def closing_ids(tokenizer: Any, calls: Sequence[evoh.Call]) -> list[int]:
    """Tokens that end most replies and occur nowhere else in one, such as "</action>". Generation can stop there."""
    last: Counter[int] = Counter()
    inner: set[int] = set()
    # After a tool call, the model must be free to make another.
    replies = Counter(call.reply.text for call in calls if call.reply.text and not call.prompt.tools)
    for text, count in replies.items():
        *start, end = tokenizer.backend_tokenizer.encode(text).ids
        inner.update(start)
        last[end] += count
    return [token for token, count in last.items() if token not in inner and count > len(calls) / 2]


def _texts(call: evoh.Call) -> list[str]:
    """What is new in this call. A conversation's earlier messages belong to earlier calls."""
    latest = itertools.takewhile(lambda message: message.role != "assistant", reversed(call.prompt.all_messages))
    reply = tiny_tools.reply_text(call.reply) if call.prompt.tools else call.reply.text
    return [*(message.text for message in latest), reply]


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(re.sub(_UNSPACED_WORD, f"{NO_SPACE} ", text.replace(NO_SPACE, f"{NO_SPACE}!")))


def _arguments(commands: Iterable[str]) -> dict[str, int]:
    """The words that vary among a verb's commands, or that a number follows."""
    by_verb: dict[str, list[list[str]]] = defaultdict(list)
    for command in dict.fromkeys(commands):
        verb, *rest = _pieces(f" {command}")
        by_verb[verb].append(rest)
    found = set()
    for rests in by_verb.values():
        counts = Counter(piece for rest in rests for piece in set(rest))
        found |= {piece for piece, count in counts.items() if count < FIXED_SHARE * len(rests)}
        found |= {piece for rest in rests for piece, after in itertools.pairwise(rest) if after[-1].isdigit()}
    return dict.fromkeys(sorted(piece for piece in found if piece[-1].isalnum()), 1)


def _merge(runs: Counter[Run], phrases: int, least: int) -> Counter[str]:
    """Join the commonest neighbours, as BPE does, until enough phrases are in use. Return each token's count."""
    pending = [(list(run), count) for run, count in runs.items()]
    pairs: Counter[tuple[str, str]] = Counter()
    holders: dict[tuple[str, str], set[int]] = defaultdict(set)
    in_use: Counter[str] = Counter()

    def tally(index: int, sign: int) -> None:
        run, count = pending[index]
        for pair in itertools.pairwise(run):
            pairs[pair] += sign * count
            holders[pair].add(index)
        for token in run:
            if token in in_use:
                in_use[token] += sign * count

    for index in range(len(pending)):
        tally(index, 1)
    while pairs and len(+in_use) < phrases:
        pair, count = pairs.most_common(1)[0]
        if count < least:
            break
        in_use["".join(pair)] += 0
        for index in holders.pop(pair):
            tally(index, -1)
            run = pending[index][0]
            for at in range(len(run) - 1):
                if tuple(run[at : at + 2]) == pair:
                    run[at : at + 2] = ["".join(pair)]
            tally(index, 1)
        del pairs[pair]
    return +in_use


def _build(counts: Counter[str], constant: Sequence[str]) -> Any:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    scores = dict.fromkeys(sorted(to_bytes.alphabet()), -1.0)
    # The fewest tokens win, and frequency settles a tie.
    for token, count in sorted(counts.items()):
        scores[to_bytes.pre_tokenize_str(token)[0][0]] = -1.0 + math.log1p(count) / 1000
    backend = Tokenizer(models.Unigram(list(scores.items()), unk_id=None))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Replace(NO_SPACE, f"{NO_SPACE}!"), normalizers.Replace(Regex(_UNSPACED_WORD), f"{NO_SPACE} ")]
    )
    backend.pre_tokenizer = to_bytes
    backend.decoder = decoders.Sequence(
        [
            decoders.ByteLevel(),
            decoders.Replace(Regex(f"{NO_SPACE}(?!!) ?"), ""),
            decoders.Replace(f"{NO_SPACE}!", NO_SPACE),
        ]
    )
    backend.add_special_tokens([PAD, REPLY, END])
    backend.add_tokens([AddedToken(text, normalized=False) for text in constant])
    settings = {"pad_token": PAD, "eos_token": END, "chat_template": CHAT_TEMPLATE}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **settings)  # type: ignore[no-untyped-call]
