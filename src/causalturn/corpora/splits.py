"""Selects the recordings of a source: group, split, filter and sample, in that order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_fingerprint

_HELD_OUT_FRACTION = 0.15
_SPLIT_COUNT = 3
# A group with more than this fraction of the recordings, such as the only agent, is never held out.
_MAX_HELD_OUT_GROUP_FRACTION = 0.3


class Selection(NamedTuple):
    """The result of `select_recordings`."""

    #: The indices of the matching recordings in sampling order: the first `count` are the sample.
    indices: list[int]
    #: The calls and unpaired recordings that have no side called `source.side`.
    calls_without_side: list[str]


def group_recordings(recordings: Sequence[Timeline]) -> list[str]:
    """Return a key for each recording. Recordings with the same key must be in the same split.

    Recordings are grouped by speaker and by identical audio. An unknown speaker is also grouped with the rest of its
    file, and a speaker who is in a single call with the other sides of that call.
    """
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and most commands never group.

    calls_by_speaker = defaultdict(set)
    for recording in recordings:
        calls_by_speaker[recording.speaker].add(recording.call)
    groups, first_indices, names = DisjointSet(range(len(recordings))), dict[tuple[str, str], int](), []
    for index, recording in enumerate(recordings):
        call = recording.call if len(calls_by_speaker[recording.speaker]) == 1 else ""
        path = recording.spans[0].path if recording.spans and not recording.speaker_known else ""
        names.append(call or recording.speaker)
        for link in {"speaker": recording.speaker, "audio": recording.audio_hash, "call": call, "file": path}.items():
            if link[1]:
                groups.merge(index, first_indices.setdefault(link, index))
    keys = {groups[next(iter(group))]: min(names[index] for index in group) for group in groups.subsets()}
    return [keys[groups[index]] for index in range(len(recordings))]


def has_stated_splits(recordings: Sequence[Timeline]) -> bool:
    """Return whether the corpus assigns each of `recordings` to a split."""
    return all(recording.split for recording in recordings)


def assign_splits(recordings: Sequence[Timeline]) -> list[str] | None:
    """Return the split of each recording: the stated one, or a seeded one. None if there are too few groups."""
    if has_stated_splits(recordings):
        return [recording.split for recording in recordings]
    keys = group_recordings(recordings)
    sizes = Counter(keys)
    if len(sizes) < _SPLIT_COUNT:
        return None
    small_groups = [key for key, size in sizes.items() if size <= _MAX_HELD_OUT_GROUP_FRACTION * len(keys)]
    candidates = sorted(small_groups if len(small_groups) >= _SPLIT_COUNT else sizes, key=compute_fingerprint)
    count = max(1, round(_HELD_OUT_FRACTION * len(candidates)))
    splits = dict.fromkeys(candidates[:count], "test") | dict.fromkeys(candidates[count : 2 * count], "dev")
    return [splits.get(key, "train") for key in keys]


def select_recordings(recordings: Sequence[Timeline], source: Source) -> Selection:
    """Apply the `split`, `side`, `tasks` and `speakers` of `source` to all `recordings`, and order them for `count`.

    The split is computed before any filter, so sources that differ in `side`, `speakers` or `count` agree on it.
    """
    indices = list(range(len(recordings)))
    if source.split:
        if (splits := assign_splits(recordings)) is None:
            raise InputError(
                f"{source.path} cannot be split into train, dev and test: it needs {_SPLIT_COUNT} groups of recordings "
                "that share no speaker or audio"
            )
        indices = [index for index in indices if splits[index] == source.split]
    calls_without_side = []
    if side := source.side.lower():
        if side not in (sides := {recording.side.lower() for recording in recordings}):
            side_names = ", ".join(sorted(sides - {""})) or "none"
            raise InputError(f"{source.path} has no side '{source.side}': it has {side_names}")
        calls = [recording.call or recording.id for recording in recordings]
        matched_calls = {
            call for call, recording in zip(calls, recordings, strict=True) if recording.side.lower() == side
        }
        calls_without_side = list(dict.fromkeys(calls[index] for index in indices if calls[index] not in matched_calls))
        indices = [index for index in indices if recordings[index].side.lower() == side]
    if source.tasks:
        if unknown_tasks := set(source.tasks) - {recording.task for recording in recordings}:
            raise InputError(f"{source.path} has no call with the task '{min(unknown_tasks)}'")
        indices = [index for index in indices if recordings[index].task in source.tasks]
    if source.speakers:
        indices = [index for index in indices if _has_speaker(recordings[index], source.speakers)]
        if not indices:
            raise InputError(f"{source.path} has none of the speakers {', '.join(source.speakers)}")
    if not indices:
        raise InputError(f"the {source.split} split of {source.path} has no recording that matches the source")
    # A smaller sample is a subset of every larger one.
    return Selection([indices[rank] for rank in np.random.default_rng(0).permutation(len(indices))], calls_without_side)


def _has_speaker(recording: Timeline, speakers: Sequence[str]) -> bool:
    """A role in a manifest's `speaker` column has become the recording's side."""
    is_role = not recording.speaker_known and recording.side.lower() in map(str.lower, speakers)
    return is_role or recording.speaker in speakers
