import json
import re
import shutil

import numpy as np
import pytest
import soundfile

from causalturn.core.samples import SAMPLE_RATE, compute_rms
from causalturn.corpora.config import Source
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.results import Metrics
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from causalturn.models.adapter_record import read_policy, write_policy
from causalturn.utils.errors import InputError
from tests.support.benchmark import VERSION1_DIRECTORY, ToneBenchmark
from tests.support.tones import synthesize_tones, write_rows

DETECTOR_TEMPLATE = """
import numpy as np
from causalturn import Detector

class Loudness(Detector):
    name = {name!r}
    sweep = [{{"wait": wait}} for wait in (20, 60, 130)]

    def ends(self, audio, wait):
        loud = np.flatnonzero(np.abs(audio[: len(audio) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.05)
        for frame, next_frame in zip(loud, [*loud[1:], len(audio) // 160]):
            if next_frame - frame > wait:
                yield (frame + 1 + {delay}) / 100
"""


def get_rows(metrics, condition="clean"):
    return {row["system"]: row for row in metrics["sets"]["tones"]["rows"] if row["condition"] == condition}


def assert_reports_contain(benchmark, text):
    for output in (benchmark.stdout, benchmark.read_output("results.md"), benchmark.read_output("report.html")):
        assert text in " ".join(output.replace("&#39;", "'").split())


@pytest.fixture(scope="module")
def finished(cli, corpus, tmp_path_factory):
    """A benchmark with the default detectors, and its metrics."""
    benchmark = ToneBenchmark(cli, corpus, tmp_path_factory.mktemp("benchmark"))
    return benchmark, benchmark.evaluate("eval.detectors=[gate, rms, zero, random]", "eval.conditions=[clean, zeros]")


def test_the_controls_score_well_only_on_zeros_or_with_false_fires(finished):
    _, metrics = finished
    zero_rows, clean_rows = get_rows(metrics, "zeros"), get_rows(metrics)
    assert (zero_rows["Zero detector"]["recall"], zero_rows["Zero detector"]["false_fires_per_min"]) == (1, 0)
    assert zero_rows["Zero detector"]["latency_p50"] < 0.5
    assert (clean_rows["Zero detector"]["recall"], clean_rows["Zero detector"]["mean_delay"]) == (0, 5)
    assert clean_rows["Random, 1.9 Hz"]["false_fires_per_min"] > metrics["max_false_fires_per_min"]
    assert not {"Zero detector", "Random, 1.9 Hz"} & set(metrics["sets"]["tones"]["curves"])


def test_a_trained_adapter_cuts_off_fewer_pauses_than_a_timeout_at_its_delay(trained):
    result = json.loads((trained / "metrics.json").read_text())["sets"]["tones"]
    adapter = result["rows"][0]
    (timeout,) = (row for row in result["same_delay"] if row["system"] == "Gate timeout")
    assert timeout["mean_delay"] <= adapter["mean_delay"]
    assert adapter["cutoff_rate"] < timeout["cutoff_rate"] == 1
    assert timeout["minus_adapter"]["cutoff_rate"] == pytest.approx(1 - adapter["cutoff_rate"], abs=2e-4)


def test_baselines_are_also_reported_within_the_adapters_delay_on_test(finished):
    result = finished[1]["sets"]["tones"]
    assert {"Gate timeout", "RMS timeout"} <= {row["system"] for row in result["same_delay"]}
    for row in result["same_delay"]:
        assert not row["control"]
        assert row["mean_delay"] <= result["rows"][0]["mean_delay"]


def test_the_adapters_curve_extends_past_its_lowest_cutoff_rate(finished):
    result = finished[1]["sets"]["tones"]
    assert result["rows"][0]["cutoff_rate"] == 0
    assert max(point["mean_delay"] for point in result["curves"]["causalturn"]) > result["rows"][0]["mean_delay"] + 0.4


def test_a_policy_that_is_selected_on_dev_is_stored(finished):
    benchmark, metrics = finished
    assert metrics["adapter"]["policy_selection"] == "dev"
    assert (benchmark.read_stored_policy()["threshold"], benchmark.read_stored_policy()["timeout"]) == (0.5, 1.7)
    assert_reports_contain(benchmark, "It was selected on dev")
    assert_reports_contain(benchmark, "fastest one, on this set's dev data")


@pytest.mark.parametrize(
    ("override", "selection", "reason"),
    [
        ("eval.max_mean_delay=0.01", "no_policy_within_limits", "no policy met the eval limits on dev"),
        ("eval.min_dev_pauses=50", "too_few_pauses", "dev has fewer pauses than eval.min_dev_pauses"),
        ("eval.keep_policy=true", "kept_by_config", "eval.keep_policy is set"),
    ],
)
def test_the_adapter_keeps_its_policy_and_the_report_says_why(benchmark, override, selection, reason):
    policy = benchmark.read_stored_policy()
    metrics = benchmark.evaluate(override)
    assert metrics["adapter"]["policy_selection"] == selection
    assert benchmark.read_stored_policy() == policy
    assert get_rows(metrics)["causalturn"]["setting"].items() <= policy.items()
    assert_reports_contain(benchmark, f"The adapter kept its policy, because {reason}")
    assert "It was selected on dev" not in benchmark.read_output("report.html")


def test_a_kept_policy_needs_no_dev_data_and_baselines_are_then_matched_on_test(benchmark):
    metrics = benchmark.evaluate("eval.keep_policy=true", "eval.sets.tones.dev=[]", "eval.states=[rollback]")
    rows = get_rows(metrics)
    assert rows["causalturn"]["setting"].items() <= benchmark.read_stored_policy().items()
    assert rows["Gate timeout"]["mean_delay"] <= rows["causalturn"]["mean_delay"]
    assert_reports_contain(benchmark, "on this test data, which favors them")
    assert_reports_contain(benchmark, "my-run, rollback")
    assert_reports_contain(benchmark, "lowest WER on all test data")
    assert "on dev" not in benchmark.read_output("report.html")


def test_the_report_does_not_claim_unseen_speakers_without_speaker_ids(benchmark, corpus, tmp_path):
    rows = [json.loads(line) for line in (corpus / "test.jsonl").read_text().splitlines()[:3]]
    anonymous_rows = [row | {"speaker": None, "audio_filepath": str(corpus / row["audio_filepath"])} for row in rows]
    metrics = benchmark.evaluate(f"eval.sets.tones.test=[{write_rows(tmp_path / 'anonymous.jsonl', anonymous_rows)}]")
    assert not metrics["sets"]["tones"]["unseen_speakers"]
    assert_reports_contain(benchmark, "3 of 3 test recordings have no speaker id")
    assert "unseen" not in benchmark.read_output("results.md")


def test_the_report_does_not_claim_unseen_speakers_if_the_training_speakers_are_unknown(finished):
    benchmark, metrics = finished
    assert metrics["sets"]["tones"]["recordings_without_speaker"] == 0
    assert "unseen" not in benchmark.read_output("results.md")


def test_the_report_claims_unseen_speakers_if_all_speaker_ids_are_known(trained):
    assert "The test speakers are unseen" in (trained / "results.md").read_text()


def test_test_data_does_not_affect_the_selected_settings(finished, benchmark):
    def get_settings(metrics):
        result = metrics["sets"]["tones"]
        entries = [*get_rows(metrics).values(), *result["points"]]
        return [entry["setting"] for entry in entries if entry["system"] in ("causalturn", "Gate timeout")]

    assert get_settings(benchmark.evaluate("eval.sets.tones.test=[train.jsonl]")) == get_settings(finished[1])


@pytest.mark.parametrize(
    ("override", "message"),
    [("eval.sets.tones.test=[dev.jsonl]", "share"), ("eval.detectors=[smartturn]", "unknown detector 'smartturn'")],
)
def test_an_invalid_config_is_rejected(benchmark, override, message):
    result = benchmark.run_unchecked(override)
    assert result.status == 2
    assert message in result.err


def test_score_reproduces_the_metrics_from_the_event_logs(cli, finished):
    benchmark, metrics = finished
    directory = benchmark.output_directory / "events" / "tones"
    for system, stem in {"causalturn": "causalturn", "Random, 1.9 Hz": "random-1-9-hz"}.items():
        scores = cli("score", directory / "clean" / f"{stem}.jsonl", directory / "references.jsonl", "--json").json
        assert scores == {key: get_rows(metrics)[system][key] for key in scores}


def test_a_sweep_gives_each_policy_the_events_of_a_live_call(trained):
    config = EvalConfig(thresholds=(0, 0.5, 1), confirm_horizons=(0, 2), timeouts=(1, 3))
    detector = AdapterDetector("adapter", trained / "adapter", config)
    streams = [synthesize_tones(script)[0] for script in ("0.5 red and 1.2 green 0.7 blue the gold 4", "1 blue the 4")]

    def summarize_events(events):
        return [(event.time, event.trigger, event.text) for event in events]

    expected = [
        [summarize_events(detector.run_live(audio, setting)) for setting in detector.sweep] for audio in streams
    ]
    for _ in ("decoded", "cached"):
        assert [list(map(summarize_events, row)) for row in detector.replay(streams, detector.sweep)] == expected


def test_another_adapter_is_compared_like_any_detector(benchmark):
    rows = get_rows(benchmark.evaluate(f"eval.adapters.my-run={VERSION1_DIRECTORY / 'exports' / 'whisper'}"))
    assert rows["my-run"]["minus_adapter"]["intervals"]["mean_delay"] == [0, 0]
    assert_reports_contain(benchmark, "my-run (this run)")


def test_the_adapter_from_before_is_reported_at_its_own_policy(benchmark, tmp_path):
    before = shutil.copytree(VERSION1_DIRECTORY / "exports" / "whisper", tmp_path / "before")
    write_policy(before, read_policy(before).copy_with(threshold=0.5, confirm_horizon=3))
    metrics = benchmark.evaluate(f"eval.adapters={{before: {before}, other: {before}}}")
    rows = get_rows(metrics)
    assert (rows["before"]["setting"]["confirm_horizon"], rows["other"]["setting"]["confirm_horizon"]) == (3, 0)
    assert_reports_contain(benchmark, "The adapter named before uses its own policy.")
    assert re.search(r"Before against after.*Mean delay s: \S+ to \S+ better", benchmark.read_output("results.md"))


def test_a_user_adds_a_detector_with_one_class(benchmark, tmp_path):
    (tmp_path / "loudness.py").write_text(DETECTOR_TEMPLATE.format(name="Loudness", delay="wait"))
    metrics = benchmark.evaluate("--detector", tmp_path / "loudness.py")
    assert get_rows(metrics)["Loudness"]["setting"] == {"wait": 20}
    points = {point["point"]: point for point in metrics["sets"]["tones"]["points"] if point["system"] == "Loudness"}
    assert (points["delay at 5% cut-offs"]["mean_delay"], points["delay at 5% cut-offs"]["cutoff_rate"]) == (1.3, 0)


def test_a_non_causal_detector_is_rejected(benchmark, tmp_path):
    (tmp_path / "oracle.py").write_text(DETECTOR_TEMPLATE.format(name="Oracle", delay=0))
    result = benchmark.run_unchecked("--detector", tmp_path / "oracle.py")
    assert result.status == 2
    assert "'Oracle' is not causal" in result.err


def test_version_1_metrics_keep_every_key_and_unknown_keys_are_rejected(tmp_path):
    path = VERSION1_DIRECTORY / "runs" / "finished" / "metrics.json"
    stored, loaded = json.loads(path.read_text()), Metrics.read(path).to_dict()
    assert loaded["adapter"]["policy"].items() >= stored["adapter"]["policy"].items()
    assert loaded["sets"]["tones"].items() >= stored["sets"]["tones"].items()
    assert all(loaded[key] == stored[key] for key in stored.keys() - {"format", "version", "adapter", "sets"})

    stored["clips"][0]["unknown_key"] = 1
    (tmp_path / "metrics.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="unknown_key"):
        Metrics.read(tmp_path / "metrics.json")


def test_each_condition_has_its_documented_effect(corpus, tmp_path):
    impulse = np.r_[0.9, 0.05 * np.random.default_rng(0).standard_normal(3000)]
    soundfile.write(tmp_path / "impulse.wav", impulse, SAMPLE_RATE)
    (recording,) = load_source(RunConfig(corpus=str(corpus)), Source(path="test.jsonl", count=1), tmp_path)
    streams = {
        name: Condition(name, impulses=[str(tmp_path / "impulse.wav")]).render_stream(recording)
        for name in ("clean", "mulaw", "noise20", "noise10", "reverb", "quiet", "zeros")
    }
    clean, speech_end = streams["clean"], round(recording.words[-1].end * SAMPLE_RATE)
    assert {len(audio) for audio in streams.values()} == {speech_end + 4 * SAMPLE_RATE}
    assert compute_rms(clean[-SAMPLE_RATE:]) == pytest.approx(1e-3, rel=0.15)
    for name, ratio in {"noise20": 0.1, "noise10": 0.316}.items():
        assert compute_rms(streams[name] - clean) / recording.level == pytest.approx(ratio, rel=0.1)
    spectrum = np.abs(np.fft.rfft(streams["mulaw"][-SAMPLE_RATE:] * np.hanning(SAMPLE_RATE)))
    assert spectrum[5000:].mean() < spectrum[500:3000].mean() / 100
    decay = slice(speech_end + 200, speech_end + 1200)
    assert compute_rms(streams["reverb"][decay]) > 5 * compute_rms(clean[decay])
    assert compute_rms(streams["quiet"]) / compute_rms(clean) * recording.level == pytest.approx(10**-2.5, rel=0.01)
    assert not streams["zeros"][speech_end:].any()
