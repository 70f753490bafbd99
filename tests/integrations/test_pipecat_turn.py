"""The turn analyzer in a Pipecat pipeline, beside a VAD and a speech-to-text service that know only tones."""

import asyncio

import numpy as np
from pipecat.audio.turn.base_turn_analyzer import EndOfTurnState
from pipecat.audio.vad.vad_analyzer import VADAnalyzer, VADParams
from pipecat.frames.frames import EndFrame, InputAudioRawFrame, TranscriptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from causalturn.core.samples import SAMPLE_RATE
from causalturn.integrations.pipecat_turn import CausalTurnAnalyzer
from tests.support.serving import TEST_TIMEOUT, create_endpointer, encode_script, wait_until
from tests.support.tones import decode_with_forecast

PACKET_BYTES = 640


class ToneVad(VADAnalyzer):
    def num_frames_required(self):
        return 1600

    def voice_confidence(self, buffer):
        return float(np.frombuffer(buffer, np.int16).std() > 500)


def create_analyzer():
    return CausalTurnAnalyzer(create_endpointer(decode_with_forecast, endpoint_rule="forecast"))


def split_script(script):
    audio = encode_script(script)
    return [audio[start : start + PACKET_BYTES] for start in range(0, len(audio), PACKET_BYTES)]


def test_pipeline_holds_a_pause_and_ends_each_turn():
    async def run_conversation():
        context, stop_strategy = LLMContext(), TurnAnalyzerUserTurnStopStrategy(turn_analyzer=create_analyzer())
        parameters = LLMUserAggregatorParams(
            vad_analyzer=ToneVad(params=VADParams(min_volume=0)),
            user_turn_strategies=UserTurnStrategies(stop=[stop_strategy]),
            user_turn_stop_timeout=2 * TEST_TIMEOUT,
        )
        aggregator, processed = LLMContextAggregatorPair(context, user_params=parameters).user(), []
        aggregator.add_event_handler("on_after_process_frame", lambda _, frame: processed.append(frame))
        worker, runner = PipelineWorker(Pipeline([aggregator]), enable_rtvi=False), WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        running = asyncio.create_task(runner.run())
        for text in ("red and", "green", "blue the gold"):
            frames = [InputAudioRawFrame(packet, SAMPLE_RATE, 1) for packet in split_script(f"0.5 {text} 0.6")]
            for frame in (*frames, TranscriptionFrame(text, "caller", "", finalized=True)):
                await worker.queue_frame(frame)
                await wait_until(lambda frame=frame: frame in processed)
        await wait_until(lambda: len(context.get_messages()) == 2)
        await worker.queue_frame(EndFrame())
        await running
        return [message["content"] for message in context.get_messages()]

    assert asyncio.run(run_conversation()) == ["red and green", "blue the gold"]


def test_sound_that_only_pipecat_takes_for_speech_completes_once_at_the_timeout():
    analyzer = create_analyzer()
    states = [analyzer.append_audio(packet, index < 10) for index, packet in enumerate(split_script("3"))]
    assert [index for index, state in enumerate(states) if state is EndOfTurnState.COMPLETE] == [9 + 75]
    assert not analyzer.speech_triggered
