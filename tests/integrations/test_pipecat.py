"""The Pipecat service in a pipeline, with a recognizer of tones as the engine."""

import asyncio

import pytest
from pipecat.frames.frames import (
    EagerTranscriptionFrame,
    EndFrame,
    ErrorFrame,
    InputAudioRawFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    TranscriptionFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.tests.utils import run_test
from pipecat.workers.runner import WorkerRunner

from causalturn.core.samples import SAMPLE_RATE
from causalturn.integrations.pipecat import CausalTurnSTTService
from tests.support.serving import TEST_TIMEOUT, create_endpointer, encode_script, wait_until

REPLY = "Thank you. What is your card number?"


class FixedReplyLLM(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, LLMContextFrame):
            for reply_frame in (LLMFullResponseStartFrame(), LLMTextFrame(REPLY), LLMFullResponseEndFrame()):
                await self.push_frame(reply_frame)
        else:
            await self.push_frame(frame, direction)


def create_audio_frames(script):
    audio = encode_script(script)
    return [InputAudioRawFrame(audio[start : start + 3200], SAMPLE_RATE, 1) for start in range(0, len(audio), 3200)]


def run_service(service, frames):
    """Return the frames that leave `service` downstream and upstream."""
    return asyncio.run(run_test(service, frames_to_send=frames, start_timeout=TEST_TIMEOUT))


def test_conversation_holds_pause_and_uses_agent_sentence_as_context():
    async def run_conversation():
        context, replies = LLMContext(), []
        aggregators = LLMContextAggregatorPair(context)
        service = CausalTurnSTTService(endpointer, keyterms=["Zentra"])
        service.add_event_handler(
            "on_after_process_frame", lambda _, frame: getattr(frame, "text", "") == REPLY and replies.append(frame)
        )
        pipeline = Pipeline([service, aggregators.user(), FixedReplyLLM(), aggregators.assistant()])
        worker, runner = PipelineWorker(pipeline, enable_rtvi=False), WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        running = asyncio.create_task(runner.run())
        for turn_index, script in enumerate(["1 red and 1 green 1", "1 blue the gold 1"]):
            await worker.queue_frames(create_audio_frames(script))
            await wait_until(lambda turn_index=turn_index: len(replies) > turn_index)
        await worker.queue_frame(EndFrame())
        await running
        return [message["content"] for message in context.get_messages()]

    endpointer = create_endpointer()
    assert asyncio.run(run_conversation()) == ["red and green", REPLY, "blue the gold", REPLY]
    assert endpointer.engine.get_contexts() == ["Zentra", "Zentra. What is your card number?"]


@pytest.mark.parametrize("is_eager", [False, True])
def test_eager_ends_are_opt_in_and_end_frame_flushes_turn(is_eager):
    service = CausalTurnSTTService(create_endpointer(), enable_eager_end_of_turn=is_eager)
    frames, _ = run_service(service, create_audio_frames("1 red and green 1 blue the"))
    assert [frame.text for frame in frames if type(frame) is EagerTranscriptionFrame] == ["red and green"] * is_eager
    assert [frame.text for frame in frames if type(frame) is TranscriptionFrame] == ["red and green", "blue the"]


def test_engine_error_becomes_error_frame():
    def raise_error(batch):
        raise RuntimeError("out of memory")

    service = CausalTurnSTTService(create_endpointer(raise_error))
    _, frames = run_service(service, create_audio_frames("1 red and green 1"))
    (error,) = (frame for frame in frames if isinstance(frame, ErrorFrame))
    assert "out of memory" in error.error
