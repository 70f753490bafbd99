"""Two-sided calls of tones."""

import json

import numpy as np
import soundfile

from causalturn.core.samples import SAMPLE_RATE
from tests.support.tones import synthesize_tones

# The caller has two turns, with a pause in the first. The agent speaks between them.
SCRIPTS = {"caller": "0.5 red and 0.8 green 2 blue gold 1", "agent": "3 the gold 2.4"}
SEGMENTS = [
    (0.5, 1.15, "caller", "red and"),
    (2.0, 2.3, "caller", "green"),
    (3.0, 3.65, "agent", "the gold"),
    (4.35, 5.0, "caller", "blue gold"),
]


def synthesize_call(seed=0):
    """Return the audio and the timed words of each side."""
    sides = {role: synthesize_tones(script, seed=2 * seed + (role == "agent")) for role, script in SCRIPTS.items()}
    return {role: (audio[: 6 * SAMPLE_RATE], words) for role, (audio, words) in sides.items()}


def write_audio(path, *channels):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.stack(channels, axis=1), SAMPLE_RATE)


def write_stereo_call(path, seed=0, roles=("caller", "agent")):
    """Write a call with `roles` as its channels, and return a manifest row with timed words for each side."""
    sides = synthesize_call(seed)
    write_audio(path, *(sides[role][0] for role in roles))
    return [
        {"audio_filepath": path.name, "channel": channel, "side": role, "words": sides[role][1]}
        for channel, role in enumerate(roles)
    ]


def write_harper_valley(directory, call_count=8, agent_clock_offset=1.0):
    """Write the corpus's layout. Call N is between caller N and agent 100, and the agent's file starts late."""
    for name in ("transcript", "metadata"):
        (directory / "data" / name).mkdir(parents=True)
    for number in range(call_count):
        sides, segments = synthesize_call(number), []
        offsets = {"caller": 0, "agent": agent_clock_offset}
        for role, (audio, _) in sides.items():
            write_audio(directory / f"data/audio/{role}/call{number}.wav", audio[round(offsets[role] * SAMPLE_RATE) :])
        for start, end, role, text in SEGMENTS:
            word_count = len(text.split())
            segments.append(
                {
                    "speaker_role": role,
                    "offset_ms": 1000 * start,
                    "start_ms": 1000 * (start - offsets[role]),
                    "duration_ms": 1000 * (end - start),
                    "human_transcript": text,
                    "transcript": text.replace("gold", "cold"),
                    "word_offsets_ms": [350 * index for index in range(word_count)],
                    "word_durations_ms": [300] * word_count,
                }
            )
        metadata = {
            "agent": {"speaker_id": 100},
            "caller": {"speaker_id": number},
            "tasks": [{"task_type": "pay bill"}],
        }
        (directory / f"data/transcript/call{number}.json").write_text(json.dumps(segments))
        (directory / f"data/metadata/call{number}.json").write_text(json.dumps(metadata))
    return directory
