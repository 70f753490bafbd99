import asyncio

import pytest

from causalturn.core.samples import SAMPLE_RATE
from causalturn.integrations import agent_stream
from causalturn.integrations.agent_stream import AgentStream, extract_last_sentence
from tests.support.serving import TEST_TIMEOUT, create_endpointer, encode_script


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("Thanks.\nPlease spell your name.", "Please spell your name."),
        ("Sure. What is your card number? Take your time.", "What is your card number?"),
        ("Hello! Is 3.30 p.m. good for Dr. Lee?", "Is 3.30 p.m. good for Dr. Lee?"),
        ("word " * 100, " ".join(["word"] * 40)),
    ],
)
def test_extract_last_sentence(text, expected):
    assert extract_last_sentence(text) == expected


def test_turn_ends_when_audio_stalls(monkeypatch):
    async def read_first_end():
        stream = AgentStream(create_endpointer(), SAMPLE_RATE, (), eager_ends=False)
        stream.push_audio(encode_script("1 red and"))
        return await anext(event async for event in stream.read_events() if event.event == "end")

    monkeypatch.setattr(agent_stream, "compute_stall_timeout", lambda *_: 0.01)
    assert asyncio.run(asyncio.wait_for(read_first_end(), TEST_TIMEOUT)).text == "red and"


def test_sentence_over_context_limit_falls_back_to_keyterms():
    async def read_turns():
        stream = AgentStream(endpointer, SAMPLE_RATE, ["Zentra"], eager_ends=False)
        for text in ("Why?", "word " * 100):
            stream.set_agent_text(text)
            stream.push_audio(encode_script("1 red and green 1"))
        stream.close()
        return [event.text async for event in stream.read_events() if event.event == "end"]

    endpointer = create_endpointer()
    assert asyncio.run(read_turns()) == ["red and green"] * 2
    assert endpointer.engine.get_contexts() == ["Zentra. Why?", "Zentra"]
