"""Prints the CPU seconds of one system on some live calls. `cpu_time.py` starts it with a JSON argument.

Each system imports only what it needs, so that this file also runs against an earlier release.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Audio = NDArray[np.float32]
#: Processes a call, given the sample ranges of its reference turns.
type System = Callable[[Audio, list[list[int]]], object]

PACKET_SAMPLES = 320
WARM_UP_SAMPLES = 20 * 16_000


def split_packets(audio: Audio) -> list[Audio]:
    return [audio[start : start + PACKET_SAMPLES] for start in range(0, len(audio), PACKET_SAMPLES)]


def load_stream(**options: Any) -> System:
    from causalturn import Endpointer

    def run_call(audio: Audio, turns: list[list[int]]) -> None:
        stream = endpointer.stream()
        for packet in split_packets(audio):
            stream.feed(packet)
        stream.close()

    endpointer = Endpointer(**options)
    return run_call


def load_silero() -> System:
    from causalturn.audio.vad import VadStream

    return lambda audio, turns: list(map(VadStream().process_audio, split_packets(audio)))


def load_smart_turn() -> System:
    from causalturn.evaluation.baselines.smart_turn import PIPECAT_DEFAULTS, SmartTurn

    detector = SmartTurn()
    return lambda audio, turns: detector.run_live(audio, PIPECAT_DEFAULTS)


def load_faster_whisper(directory: str) -> System:
    """One greedy transcription per reference turn, with no VAD and no partial transcripts."""
    from faster_whisper import WhisperModel

    model = WhisperModel(directory, "cpu", compute_type="int8", cpu_threads=1)
    options = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda audio, turns: [list(model.transcribe(audio[start:end], **options)[0]) for start, end in turns]


LOADERS: dict[str, Callable[..., System]] = {
    "stream": load_stream,
    "silero": load_silero,
    "smart_turn": load_smart_turn,
    "faster_whisper": load_faster_whisper,
}


def main() -> None:
    job = json.loads(sys.argv[1])
    run_call = LOADERS[job["loader"]](**job["options"])
    calls = [(np.load(path), turns) for path, turns in job["calls"]]
    run_call(calls[0][0][:WARM_UP_SAMPLES], [[0, WARM_UP_SAMPLES]])
    start_time = time.process_time()
    for audio, turns in calls:
        run_call(audio, turns)
    print(time.process_time() - start_time)


if __name__ == "__main__":
    main()
