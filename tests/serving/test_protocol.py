"""The Flux protocol over a socket, with a recognizer of tones as the engine."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from deepgram.listen.v2.types import ListenV2ConfigureFailure, ListenV2ConfigureSuccess
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError

from causalturn.serving import connection
from tests.support.serving import encode_script, get_ends, get_handshake_result, receive_until, run_call
from tests.support.tones import decode_tones

TURN = encode_script("1 red and green 2")


def get_notices(messages):
    return [(message["type"], message.get("code")) for message in messages if message["type"] != "TurnInfo"]


def configure(**fields):
    return {"type": "Configure", **fields}


def test_force_end_turn_and_close_stream(run_scenario):
    force_end = {"type": "ForceEndTurn"}
    inputs = [force_end, encode_script("1 red and"), force_end, encode_script("1 blue the gold 1 green the")]
    messages = run_scenario(lambda url: run_call(url, *inputs))
    assert get_ends(messages) == [("manual", "red and"), ("model", "blue the gold"), ("manual", "green the")]
    assert get_notices(messages) == [("Warning", "FORCE_END_TURN_NO_ACTIVE_TURN")]


def test_configure_and_agent_said_apply_from_their_stream_position(run_scenario, endpointer):
    strict = configure(thresholds={"eot_threshold": 0.95, "eot_timeout_ms": 800}, keyterms=["Zentra"])
    inputs = [TURN, strict, {"type": "AgentSaid", "text": "Why?"}, TURN]
    messages = run_scenario(lambda url: run_call(url + "&keyterm=a&keyterm=b", *inputs))
    assert [trigger for trigger, _ in get_ends(messages)] == ["model", "timeout"]
    (success,) = (message for message in messages if message["type"] == "ConfigureSuccess")
    assert success["thresholds"] == {"eot_threshold": 0.95, "eot_timeout_ms": 800}
    assert ListenV2ConfigureSuccess.model_validate(success).keyterms == ["Zentra"]
    assert endpointer.engine.get_contexts() == ["a, b", "Zentra. Why?"]


def test_call_continues_after_invalid_messages(run_scenario):
    inputs = ["{", "[]", {"type": "Dance"}, {"type": "AgentSaid", "text": "word " * 1000}, b"", TURN]
    messages = run_scenario(lambda url: run_call(url, *inputs))
    assert [message_type for message_type, _ in get_notices(messages)] == ["Warning"] * 4
    assert get_ends(messages) == [("model", "red and green")]


@pytest.mark.parametrize(
    ("fields", "expected_code", "expected_cause"),
    [
        ({"keyterms": ["word " * 1000], "thresholds": {"eot_threshold": 1}}, "CONTEXT_TOO_LONG", "context"),
        ({"thresholds": {"eot_threshold": 7}}, "INVALID_CONFIGURE", "eot_threshold"),
        ({"thresholds": {"eot_treshold": 0.9}}, "INVALID_CONFIGURE", "eot_treshold"),
        ({"keyterm": ["Zentra"], "thresholds": {"eot_threshold": 1}}, "INVALID_CONFIGURE", "keyterm"),
        ({"profanity_filter": True}, "INVALID_CONFIGURE", "profanity_filter"),
    ],
)
def test_invalid_configure_fails_and_changes_nothing(run_scenario, fields, expected_code, expected_cause):
    failure, *messages = run_scenario(lambda url: run_call(url, configure(**fields), TURN))
    assert ListenV2ConfigureFailure.model_validate(failure).code == failure["error_code"] == expected_code
    assert expected_cause in failure["description"]
    assert get_ends(messages) == [("model", "red and green")]


def test_configure_accepts_every_key_of_stock_clients(run_scenario):
    message = configure(language_hints=["en"], numerals=None, profanity_filter=False, redact_usage=True, keyterms=[])
    assert get_notices(run_scenario(lambda url: run_call(url, message))) == [("ConfigureSuccess", None)]


@pytest.mark.parametrize("filler", [None, '{"type": "KeepAlive"}', b""], ids=["nothing", "keep_alive", "empty_audio"])
def test_turn_times_out_once_when_audio_stalls(run_scenario, monkeypatch, filler):
    async def scenario(url):
        async with connect(url) as socket:
            await socket.send(encode_script("1 red and 0.02"))
            receiving = asyncio.create_task(receive_until(socket, "EndOfTurn"))
            while not (await asyncio.wait([receiving], timeout=0.02))[0]:
                if filler is not None:
                    await socket.send(filler)
            await socket.send('{"type": "CloseStream"}')
            return receiving.result() + [json.loads(message) async for message in socket]

    monkeypatch.setattr(connection, "compute_stall_timeout", lambda *_: 0.5)
    assert get_ends(run_scenario(scenario)) == [("timeout", "red and")]


def test_eot_threshold_of_one_disables_model_ends(run_scenario, endpointer):
    endpointer.engine.function = lambda batch: [replace(result, p_end=1.0) for result in decode_tones(batch)]
    messages = run_scenario(lambda url: run_call(url + "&eot_threshold=1.0", TURN))
    assert get_ends(messages) == [("timeout", "red and green")]


@pytest.mark.parametrize(
    ("query", "inputs", "server_default", "expected_count"),
    [
        ("", [], None, 0),
        ("&eager_eot_threshold=0.5", [], None, 1),
        ("", [configure(thresholds={"eager_eot_threshold": 0.5})], None, 1),
        ("&eager_eot_threshold=0.5", [configure(thresholds={"eot_timeout_ms": 3000})], None, 1),
        ("&eager_eot_threshold=0.5", [configure(thresholds={"eager_eot_threshold": None})], None, 0),
        ("", [], 0.5, 1),
        ("&eager_eot_threshold=null", [], 0.5, 0),
    ],
)
def test_eager_ends_are_opt_in(run_scenario, endpointer, query, inputs, server_default, expected_count):
    endpointer.policy = endpointer.policy.copy_with(doubt_wait=0.8)
    messages = run_scenario(lambda url: run_call(url + query, *inputs, TURN), eager_threshold=server_default)
    assert [message.get("event") for message in messages].count("EagerEndOfTurn") == expected_count


def test_numerals_are_formatted_on_request(run_scenario, endpointer):
    def decode(batch):
        return [replace(result, marked_text="twenty five dollars") for result in decode_tones(batch)]

    endpointer.engine.function = decode
    inputs = [TURN, configure(numerals=False), TURN, configure(numerals=True), TURN]
    messages = run_scenario(lambda url: run_call(url + "&numerals=true", *inputs))
    assert [text for _, text in get_ends(messages)] == ["$25", "twenty five dollars", "$25"]
    assert [word["word"] for word in messages[-1]["words"]] == ["$25"]


def test_end_of_turn_has_word_times(run_scenario):
    messages = run_scenario(lambda url: run_call(url, encode_script("1 red and green 1")))
    assert messages[-1]["words"] == [
        {"word": word, "start": start, "end": end, "confidence": 0.9}
        for word, start, end in [("red", 1, 1.3), ("and", 1.35, 1.65), ("green", 1.7, 2)]
    ]
    assert messages[-1]["audio_window_start"] == 0.7


def test_updates_continue_through_silence_at_any_packet_size(run_scenario):
    audio = encode_script("1 red and 1.2 green 3")

    async def scenario(url):
        packets = [audio[start : start + 641] for start in range(0, len(audio), 641)]
        return [await run_call(url, *inputs) for inputs in ([audio], packets)]

    messages, packet_messages = run_scenario(scenario)
    assert [message | {"request_id": ""} for message in messages] == [
        message | {"request_id": ""} for message in packet_messages
    ]
    assert [message["event"] for message in messages] == ["StartOfTurn", *["Update"] * (len(messages) - 2), "EndOfTurn"]
    times = [message["audio_window_end"] for message in messages]
    assert all(0 <= round(later - earlier, 4) <= 0.25 for earlier, later in pairwise(times))
    assert [message["transcript"] for message in messages if 2 <= message["audio_window_end"] < 3] == ["red and"] * 4


@pytest.mark.parametrize(
    ("query", "options", "expected_status", "expected_cause"),
    [
        ("&tag=x&mip_opt_out=False&profanity_filter=false&redact=false", {}, 101, ""),
        ("&redact=numbers", {}, 400, "redact"),
        ("&redact=pci&redact=false", {}, 400, "redact"),
        ("&profanity_filter=true&profanity_filter=false", {}, 400, "profanity_filter"),
        ("&numerals=maybe", {}, 400, "numerals"),
        ("&encoding=opus", {}, 400, "linear16"),
        ("&sample_rate=4000", {}, 400, "sample_rate"),
        ("&keyterm=" + "x1" * 400, {}, 400, "context"),
        ("", {"origin": "https://other.example"}, 403, "--origin"),
        ("", {"origin": "null"}, 403, "--origin"),
        ("", {"origin": "https://app.example"}, 101, ""),
    ],
)
def test_handshake_validation(run_scenario, query, options, expected_status, expected_cause):
    result = run_scenario(lambda url: get_handshake_result(url + query, **options), origins=["https://app.example"])
    assert result[0] == expected_status
    assert expected_cause in result[1]


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [
        ({}, 401),
        ({"additional_headers": {"Authorization": "Token wrong"}}, 401),
        ({"additional_headers": {"Authorization": "Token secret"}}, 101),
        ({"subprotocols": ["token", "wrong"]}, 401),
        ({"subprotocols": ["secret"]}, 401),
        ({"subprotocols": ["token", "secret"]}, 101),
    ],
)
def test_api_key(run_scenario, options, expected_status):
    assert run_scenario(lambda url: get_handshake_result(url, **options), api_key="secret")[0] == expected_status


@pytest.mark.parametrize("api_key", ["", "secret"])
def test_token_subprotocol_is_selected(run_scenario, api_key):
    async def scenario(url):
        async with connect(url, subprotocols=["token", "secret"]) as socket:
            return socket.subprotocol

    assert run_scenario(scenario, api_key=api_key) == "token"


@pytest.mark.parametrize(
    ("limits", "message", "expected_cause"),
    [
        ({"MAX_BUFFERED_SECONDS": 0.5}, bytes(64_000), "BUFFER_FULL"),
        ({"IDLE_TIMEOUT": 0.2}, b"", "IDLE"),
        ({"IDLE_TIMEOUT": 0.2, "compute_stall_timeout": lambda *_: 0}, encode_script("1 red and"), "IDLE"),
        ({}, bytes(2**20 + 2), "1009"),
    ],
    ids=["buffer", "idle", "idle_after_stall", "size"],
)
def test_exceeded_limit_closes_call_with_cause(run_scenario, monkeypatch, limits, message, expected_cause):
    async def scenario(url):
        async with connect(url) as socket:
            with suppress(ConnectionClosedError):
                await socket.send(message)
            with pytest.raises(ConnectionClosedError, match=expected_cause):
                await receive_until(socket, "no such message")

    for name, value in limits.items():
        monkeypatch.setattr(connection, name, value)
    run_scenario(scenario)
