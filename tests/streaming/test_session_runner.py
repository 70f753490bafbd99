from causalturn.streaming.session_runner import SessionRunner
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, decode_tones, synthesize_tones


def test_context_update_reaches_only_later_steps():
    contexts = []
    engine = FunctionEngine(lambda batch: contexts.extend(request.context for request in batch) or decode_tones(batch))
    audio = synthesize_tones("1 red and green 2 blue the gold 2 red and green 1")[0]
    updates = [(3.0, "Which color?"), (6.5, "Anything else?"), (60.0, "Goodbye.")]
    SessionRunner(engine, TONE_POLICY).sweep([audio], [TONE_POLICY], context_updates=[updates])
    assert contexts == ["", "Which color?", "Anything else?"]
