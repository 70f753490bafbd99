"""The LiveKit plugin in an agent session, with a recognizer of tones as the engine."""

import asyncio

import pytest
from livekit import rtc
from livekit.agents import Agent, AgentSession
from livekit.agents.voice.io import AudioInput

from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.integrations.livekit import CausalTurnSTT
from tests.support.serving import TEST_TIMEOUT, create_endpointer
from tests.support.tones import synthesize_tones


def create_audio_frame(script, rate=SAMPLE_RATE):
    samples = (resample(synthesize_tones(script)[0], SAMPLE_RATE, rate) * 32767).astype("<i2")
    return rtc.AudioFrame(samples.tobytes(), rate, 1, len(samples))


class QueuedAudioInput(AudioInput):
    def __init__(self):
        super().__init__(label="test")
        self.frames = asyncio.Queue()

    async def __anext__(self):
        return await self.frames.get()


class RecordingAgent(Agent):
    def __init__(self):
        super().__init__(instructions="")
        self.turns = asyncio.Queue()

    async def on_user_turn_completed(self, turn_ctx, new_message):
        self.turns.put_nowait(new_message.text_content)


def test_session_holds_pause_and_uses_agent_sentence_as_context():
    async def run_conversation():
        # Every component that could load another model or reach a service is off.
        turn_handling = {"turn_detection": "stt", "endpointing": {"min_delay": 0}, "interruption": {"mode": "vad"}}
        session = AgentSession(
            stt=CausalTurnSTT(endpointer, keyterms=["Zentra"]), vad=None, turn_handling=turn_handling
        )
        agent, turns = RecordingAgent(), []
        session.input.audio = audio_input = QueuedAudioInput()
        async with asyncio.timeout(TEST_TIMEOUT), session:
            await session.start(agent, record=False)
            for script in ("1 red and 1 green 1", "1 blue the gold 1"):
                audio_input.frames.put_nowait(create_audio_frame(script))
                turns.append(await agent.turns.get())
                await session.say("Thank you. What is your card number?")
        return turns

    endpointer = create_endpointer()
    assert asyncio.run(run_conversation()) == ["red and green", "blue the gold"]
    assert endpointer.engine.get_contexts() == ["Zentra", "Zentra. What is your card number?"]


@pytest.mark.parametrize("is_eager", [False, True])
def test_eager_ends_are_opt_in_and_end_of_input_flushes_turn(is_eager):
    async def collect_events():
        async with CausalTurnSTT(create_endpointer(), eager_ends=is_eager).stream() as stream:
            stream.push_frame(create_audio_frame("1 red and green 1 blue the", rate=48000))
            stream.end_input()
            return [event async for event in stream]

    def get_transcripts(event_type):
        return [event.alternatives[0].text for event in events if event.type == event_type]

    events = asyncio.run(collect_events())
    assert get_transcripts("preflight_transcript") == ["red and green"] * is_eager
    assert get_transcripts("final_transcript") == ["red and green", "blue the"]
    words = events[-2].alternatives[0].words
    assert words == ["blue", "the"]
    assert [word.start_time for word in words] == pytest.approx([3.05, 3.4], abs=0.03)
    assert [event.type for event in events if event.type.endswith("speech")] == ["start_of_speech", "end_of_speech"] * 2
