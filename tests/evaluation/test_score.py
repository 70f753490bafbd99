"""The scorer through `causalturn score`, on cases with manually computed results."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.tones import write_rows

# Speech 1-3, 3.25-5, 6-8, 12-14 and 17-18: a short pause, a continuation, and three turn ends.
SPEECH = [(1, 3), (3.25, 5), (6, 8), (12, 14), (17, 18)]


def build_row(name="a.wav", speech=SPEECH, **fields):
    return {
        "audio_filepath": name,
        "words": [{"word": "go", "start": start, "end": end} for start, end in speech],
        **fields,
    }


def build_log(*ends, file="a.wav", **fields):
    pairs = [end if isinstance(end, tuple) else (end, None) for end in ends]
    return [{"file": file, "event": "end", "time": time, "trigger": trigger, **fields} for time, trigger in pairs]


@pytest.fixture
def write_files(tmp_path):
    return lambda events, rows=None, name="test": (
        write_rows(tmp_path / f"{name}-events.jsonl", events),
        write_rows(tmp_path / f"{name}.jsonl", rows or [build_row()]),
    )


@pytest.fixture
def run_score(cli, write_files):
    return lambda events, rows=None, *options: cli("score", *write_files(events, rows), "--json", *options).json


def test_a_log_with_every_kind_of_end(run_score):
    result = run_score(build_log(0.5, 2, 3.1, 5.4, 8.3, 8.9, (14.7, "timeout"), 20))
    assert result["recall"] == pytest.approx(2 / 3, abs=1e-4)
    assert result["model_recall"] == pytest.approx(1 / 3, abs=1e-4)
    assert (result["latency_p50"], result["latency_p95"]) == (0.5, 0.68)
    assert result["mean_delay"] == (0.3 + 0.7 + 2) / 3
    assert (result["cutoff_rate"], result["resume_rate"]) == (1, 1)
    # 2 and 3.1 are in speech, which lasts 4 + 2 + 2 + 1 s.
    assert result["false_fires_per_min"] == pytest.approx(2 / (9 / 60), abs=1e-3)
    assert (result["counts"]["duplicates"], result["counts"]["silence_fires"]) == (1, 2)


@pytest.mark.parametrize(
    ("time", "hits", "false_fires", "cutoffs"),
    [
        (7.74, 0, 1, 0),
        (7.75, 1, 0, 0),
        (9.5, 1, 0, 0),
        (9.51, 0, 0, 0),
        (12, 0, 1, 0),
        (5, 0, 0, 1),
        (5.99, 0, 0, 1),
        (6, 0, 1, 0),
    ],
)
def test_the_edges_of_the_windows(run_score, time, hits, false_fires, cutoffs):
    counts = run_score(build_log(time))["counts"]
    assert (counts["hits"], counts["false_fires"], counts["cutoffs"]) == (hits, false_fires, cutoffs)


def test_a_window_closes_when_speech_resumes(run_score):
    rows = [build_row(speech=[(0, 2), (2.5, 6)], turns=[{"start": 0, "end": 2}, {"start": 2.5, "end": 6}])]
    assert [run_score(build_log(time), rows)["counts"]["hits"] for time in (2.4, 2.6)] == [1, 0]


def test_a_flush_is_never_a_hit_but_can_be_an_error(run_score):
    result = run_score(build_log((2, "flush"), (5.5, "flush"), (18.3, "flush")))
    assert (result["recall"], result["mean_delay"], result["cutoff_rate"]) == (0, 5, 0.5)
    assert result["counts"]["false_fires"] == 1


def test_a_log_with_no_end_has_the_maximum_delay(run_score):
    result = run_score([{"file": "a.wav", "event": "partial", "time": 8.3}])
    assert (result["recall"], result["mean_delay"], result["latency_p50"]) == (0, 5, None)


def test_one_turn_per_file_makes_long_gaps_pauses(run_score):
    result = run_score(build_log(8.3, 18.3), None, "--one-turn")
    assert (result["recall"], result["cutoff_rate"]) == (1, 0.25)


def test_streaming_wer_counts_recordings_with_no_end(run_score):
    rows = [build_row(), build_row("b.wav")]
    assert run_score(build_log(18.3, text="Go, go-go. No go"), rows)["wer"] == (1 + 5) / 10


def test_files_match_by_path_or_name_and_unknown_files_are_rejected(cli, write_files, run_score, tmp_path):
    rows = [build_row("audio/a.wav"), build_row("x/b.wav"), build_row("y/b.wav")]
    for name in ("audio/a.wav", str(tmp_path / "audio/a.wav"), "C:\\calls\\a.wav", str(tmp_path / "y/b.wav")):
        assert run_score(build_log(8.3, file=name), rows)["counts"]["hits"] == 1
    assert "several files" in cli.expect_error("score", *write_files(build_log(1, file="b.wav"), rows))
    assert "is not a file" in cli.expect_error("score", *write_files(build_log(1, file="c.wav"), rows))
    assert "line 1: time" in cli.expect_error("score", *write_files([{"file": "a.wav", "event": "end"}]))


def test_segments_of_a_file_are_scored_on_the_files_clock(run_score):
    rows = [build_row(speech=[(0.5, 2)], offset=offset, duration=3) for offset in (10, 20)]
    assert run_score(build_log(12.4, 22.4), rows)["latency_p95"] == 0.4


def test_the_sides_of_a_call_are_scored_separately(cli, write_files, run_score):
    rows = [build_row(speech=[(0, 2), (3, 4)], channel=0), build_row(speech=[(2.2, 2.8)], channel=1)]
    counts = run_score(build_log(2.3, channel=0) + build_log(3.1, channel=1), rows)["counts"]
    assert (counts["turn_ends"], counts["hits"], counts["pauses"]) == (3, 2, 0)
    assert "`channel`" in cli.expect_error("score", *write_files(build_log(2.3), rows))


def test_intervals_are_over_recordings_and_differences_are_paired(run_score, write_files):
    rng = np.random.default_rng(0)
    rows, delays = [build_row(f"{index}.wav", [(0, 2)]) for index in range(100)], rng.uniform(0.2, 1.2, 100)
    fast, slow = (
        [end for index, delay in enumerate(delays) for end in build_log(2 + delay + offset, file=f"{index}.wav")]
        for offset in (0, 0.01)
    )
    result = run_score(fast, rows, "--against", write_files(slow, rows, "slow")[0])
    low, high = result["intervals"]["mean_delay"]
    assert high - low == pytest.approx(2 * 1.96 * delays.std() / 10, rel=0.15)
    assert result["minus_other"]["intervals"]["mean_delay"] == [-0.01, -0.01]


def test_policies_are_selected_on_dev_and_reported_on_test(run_score, write_files):
    def build_sweep(pause):
        """Return the logs of three timeouts and of a policy that fires during speech, on one turn with one pause."""
        events = [
            end
            for timeout in (0.25, 0.5, 1)
            for end in build_log(*[2 + timeout] * (timeout < pause), 6 + timeout, policy=str(timeout))
        ]
        return events + build_log(0.5, 1, 4, 5, 5.9, policy="in speech"), [build_row(speech=[(0, 2), (2 + pause, 6)])]

    dev_events, dev_manifest = write_files(*build_sweep(pause=0.4), "dev")
    points = run_score(*build_sweep(pause=0.7), "--dev-events", dev_events, "--dev-manifest", dev_manifest)["points"]
    actual = [(point["setting"]["policy"], point["mean_delay"], point["cutoff_rate"]) for point in points]
    assert actual == [("0.25", 0.25, 1)] + 3 * [("0.5", 0.5, 1)]


def test_the_table_shows_the_json_numbers(cli, write_files):
    output = cli("score", *write_files(build_log(5.4, 8.3, 14.7))).out
    assert [line.split()[-1] for line in output.splitlines() if "Cut-offs" in line or "P50" in line] == [
        "50.0",
        "0.50",
    ]


@pytest.mark.parametrize("duration", [None, 20])
def test_event_times_in_milliseconds_are_rejected(cli, write_files, duration):
    paths = write_files(build_log(8300, 14700), [build_row(duration=duration)])
    assert "not milliseconds" in cli.expect_error("score", *paths)


def test_one_recording_in_milliseconds_is_rejected(cli, write_files):
    events = build_log(8.3, 14.7, 18.3) + build_log(8300, file="b.wav")
    assert "'b.wav' has an end at 8300 s" in cli.expect_error(
        "score", *write_files(events, [build_row(), build_row("b.wav")])
    )


@pytest.mark.parametrize("end_time", [1.3, 1300])
def test_word_times_in_milliseconds_are_rejected(cli, write_files, end_time):
    paths = write_files(build_log(end_time), [build_row(speech=[(500, 700), (750, 1000)])])
    assert "not milliseconds" in cli.expect_error("score", *paths)


def test_ends_long_after_the_last_word_are_accepted_within_the_stated_duration(run_score):
    assert run_score(build_log(18.3, 300, 500), [build_row(duration=600)])["counts"]["silence_fires"] == 2


def test_a_repeated_manifest_row_is_rejected(cli, write_files):
    message = cli.expect_error("score", *write_files(build_log(8.3), [build_row(), build_row("b.wav"), build_row()]))
    assert "line 1" in message and "line 3" in message


def test_score_does_not_import_torch(write_files):
    script = """
import atexit, sys
from causalturn.cli.main import main
atexit.register(lambda: print("torch imported:", "torch" in sys.modules))
main()
"""
    paths = write_files(build_log(18.3, text="go 25 go"))
    result = subprocess.run([sys.executable, "-c", script, "score", *paths], capture_output=True, text=True, check=True)
    assert "WER" in result.stdout
    assert "torch imported: False" in result.stdout


@pytest.mark.parametrize(("end", "cutoffs"), [(2.5, 1), (3.5, 0), ((2.9, "flush"), 0)])
def test_ends_after_a_recording_that_stops_in_a_pause_count_only_for_wer(run_score, end, cutoffs):
    result = run_score(build_log(end, text="go"), [build_row(speech=[(0, 2)], duration=3, ends_mid_turn=True)])
    counts = result["counts"]
    assert (counts["pauses"], counts["cutoffs"], counts["turn_ends"], counts["false_fires"]) == (1, cutoffs, 0, 0)
    assert result["wer"] == 0
