"""Agent prompts and caller replies, sampled from the grammar in phrases.yaml."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import yaml
from numpy.random import Generator

from data_synth.names import sample_name

_NONTERMINAL = re.compile(r"<(\w+)>")


@dataclass(frozen=True)
class Exchange:
    agent_prompt: str
    #: The caller's words, with casing and punctuation.
    tokens: list[str]
    #: For each token, whether the turn would be complete if it ended there.
    can_end_after: list[bool]


@cache
def _load_grammar() -> dict[str, list[str]]:
    return yaml.safe_load(files("data_synth").joinpath("phrases.yaml").read_text(encoding="utf-8"))


def sample_exchange(rng: Generator, split: str) -> Exchange:
    """Sample an agent prompt and the caller's reply. Any name in them belongs to `split`."""

    def expand_nonterminal(match: re.Match[str]) -> str:
        if match[1] == "name":
            return sample_name(rng, split)
        productions = _load_grammar()[match[1]]
        return _NONTERMINAL.sub(expand_nonterminal, productions[rng.integers(len(productions))])

    agent_prompt, _, reply = _NONTERMINAL.sub(expand_nonterminal, "<exchange>").rpartition(" => ")
    tokens = (reply[0].upper() + reply[1:]).split()
    can_end_after = ["~" in token for token in tokens[:-1]] + [True]
    return Exchange(agent_prompt, [token.replace("~", "") for token in tokens], can_end_after)
