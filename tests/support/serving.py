"""A Flux client and a tone engine for the tests of streams, the server and the plugins."""

import asyncio
import json
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from causalturn.inference.engine import DecodeCancelledError
from causalturn.streaming.endpointer import Endpointer
from causalturn.testing.engines import FunctionEngine
from causalturn.utils.errors import InputError
from tests.support.tones import TONE_POLICY, decode_tones, synthesize_tones

QUERY = "?encoding=linear16&sample_rate=16000"
MAX_CONTEXT_LENGTH = 200
TEST_TIMEOUT = 60


class ToneEngine(FunctionEngine):
    """Recognizes tones, records its batches and limits the context. Context "block" runs until it is cancelled."""

    def __init__(self, function=decode_tones):
        super().__init__(function)
        self.batches = []

    def decode(self, requests, cancellation=None):
        self.batches.append(requests)
        if requests[0].context == "block" and self.get_contexts().count("block") == len(self.get_contexts()):
            while not cancellation.is_set():
                cancellation.wait(0.001)
            raise DecodeCancelledError
        return self.function(requests)

    def validate_context(self, text):
        if len(text) > MAX_CONTEXT_LENGTH:
            raise InputError(f"the context is over {MAX_CONTEXT_LENGTH} characters")

    def get_contexts(self):
        """Return the distinct non-empty contexts in order of first use."""
        return list(dict.fromkeys(request.context for batch in self.batches for request in batch if request.context))


def create_endpointer(function=decode_tones, **policy):
    return Endpointer.from_engine(ToneEngine(function), TONE_POLICY.copy_with(**{"timeout": 1.5, **policy}))


def encode_script(script):
    return (synthesize_tones(script)[0] * 32767).astype("<i2").tobytes()


async def wait_until(condition):
    async with asyncio.timeout(TEST_TIMEOUT):
        while not condition():
            await asyncio.sleep(0.005)


async def run_call(url, *messages, **options):
    """Send `messages` and CloseStream, and return the server's messages after Connected."""
    async with connect(url, **options) as socket:
        for message in (*messages, {"type": "CloseStream"}):
            await socket.send(json.dumps(message) if isinstance(message, dict) else message)
        return [json.loads(message) async for message in socket][1:]


async def receive_until(socket, name):
    """Return the messages up to and including the first whose type or event is `name`."""
    messages = []
    while not messages or name not in (messages[-1]["type"], messages[-1].get("event")):
        messages.append(json.loads(await socket.recv()))
    return messages


async def get_handshake_result(url, **options):
    """Return the HTTP status and the error message."""
    try:
        await run_call(url, **options)
    except InvalidStatus as error:
        return error.response.status_code, json.loads(error.response.body)["err_msg"]
    return 101, ""


async def get_http(url, path):
    """Return the status and the body of `path` on the server at the websocket `url`."""

    def send_request():
        try:
            response = build_opener(ProxyHandler({})).open(f"http://{urlsplit(url).netloc}{path}")
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    return await asyncio.to_thread(send_request)


async def get_status(url, path):
    http_status, body = await get_http(url, path)
    return http_status, json.loads(body)["status"]


def get_ends(messages):
    return [(message["trigger"], message["transcript"]) for message in messages if message.get("event") == "EndOfTurn"]
