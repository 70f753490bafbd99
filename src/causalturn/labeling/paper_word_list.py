"""The completeness judge of Li and Shi (arXiv 2609.04225), with the vocabulary of their released pool builder."""

from collections.abc import Sequence

_FILLERS = {"er", "uh", "um"}
_ARTICLES = {"a", "an", "the"}
_PREPOSITIONS = {"in", "of", "to", "with"}
_CONNECTIVES = {"and", "because", "but", "if", "or", "so", "that", "then"}
_DISCOURSE_MARKERS = {"just", "kind", "know", "like", "mean", "really", "sort", "very"}
_NON_FINAL_WORDS = frozenset().union(_FILLERS, _ARTICLES, _PREPOSITIONS, _CONNECTIVES, _DISCOURSE_MARKERS)
_ACKNOWLEDGMENTS = frozenset(
    "alright cool exactly fine good great hmm mm-hmm mmhmm no nope ok okay right sure thanks yeah yep yes".split()  # noqa: SIM905
)


def judge_by_paper_word_list(words: Sequence[str], context: str = "") -> bool:
    """Return whether the normalized `words` are a complete turn. `context` is ignored."""
    has_final_word = any(words[-1:]) and words[-1] not in _NON_FINAL_WORDS and not words[-1].endswith("-")
    return has_final_word and (len(words) >= 3 or _ACKNOWLEDGMENTS.issuperset(words))
