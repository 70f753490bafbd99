import base64
import io
import json
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from causalturn.evaluation.results import Metrics
from causalturn.reporting.run_report import position_labels
from causalturn.reporting.verdict import build_verdict
from tests.support.benchmark import VERSION1_DIRECTORY, ToneBenchmark
from tests.support.tones import write_recording, write_rows

MARKUP = '<script>alert(1)</script>[bold]<img src=x onerror="alert(2)">'
VERSION1_METRICS_PATH = VERSION1_DIRECTORY / "runs" / "finished" / "metrics.json"


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def benchmark(cli, corpus, tmp_path_factory):
    """A finished run on two calls with a cut-off each. A word, the recording ids and the set name are markup."""
    directory = tmp_path_factory.mktemp("report")
    rows = []
    for seed, call in enumerate("ab"):
        caller = write_recording(directory, f"{call}-caller", "1.5 red and green 1.5 blue the gold 3", seed=seed)
        caller["words"][1]["word"] = MARKUP
        agent = write_recording(directory, f"{call}-agent", "0.2 gold red 5.5 green green 1", seed=seed)
        rows += [caller | {"id": MARKUP, "call": call}, agent | {"call": call}]
    sets = {MARKUP: {"dev": ["dev.jsonl"], "test": [str(write_rows(directory / "calls.jsonl", rows))]}}
    benchmark = ToneBenchmark(cli, corpus, directory)
    benchmark.evaluate(f"eval.sets={json.dumps(sets)}", "eval.keep_policy=true")
    return benchmark


@pytest.fixture(scope="module")
def page(benchmark):
    return ParsedPage(benchmark.read_output("report.html"))


def test_labels_on_one_row_do_not_overlap_or_leave_the_figure():
    rng = np.random.default_rng(0)
    labels = position_labels([(x, "w" * rng.integers(1, 20)) for x in rng.uniform(0, 1000, 60)])
    assert all(label.x + 7 * len(label.text) <= 1000 for label in labels)
    for left, right in pairwise(sorted(labels, key=lambda label: (label.row, label.x))):
        assert left.row != right.row or left.x + 7 * len(left.text) <= right.x


def test_user_text_is_escaped(benchmark, page):
    assert MARKUP in page.texts
    assert MARKUP in benchmark.stdout
    assert not [tag for tag, attributes in page.tags if tag == "script" or "onerror" in attributes]
    assert "<script" not in benchmark.read_output("results.md").replace("\\<", "")


def test_the_page_is_self_contained_and_starts_with_the_verdict(page):
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert links
    assert all(link.startswith("data:") for link in links)
    headings = ["Verdict", "Results", "The adapter's worst errors"]
    assert [text for text in page.texts if text in headings] == headings


def test_each_error_has_its_audio_and_the_other_systems_and_the_other_side(page):
    audio_uris = [attributes["src"] for tag, attributes in page.tags if tag == "audio"]
    assert len(audio_uris) >= 2
    assert soundfile.info(io.BytesIO(base64.b64decode(audio_uris[0].partition(",")[2]))).duration > 3
    classes = {attributes.get("class") for _, attributes in page.tags}
    assert {"waveform", "pause", "turn-end", "word-span", "adapter-end", "other-end", "other-turn"} <= classes
    assert "gold red" in page.texts


def test_reports_show_the_run_name_and_stored_results_do_not(benchmark, page):
    assert "my-run" in page.texts
    assert "| my-run |" in benchmark.read_output("results.md")
    assert "causalturn" not in benchmark.read_output("results.md") + " ".join(page.texts).replace("/causalturn-v1/", "")
    assert json.loads(benchmark.read_output("metrics.json"))["adapter"]["name"] == "causalturn"
    assert list(benchmark.output_directory.glob("events/*/clean/causalturn.jsonl"))


def test_all_outputs_have_the_same_numbers(benchmark, page):
    for row in json.loads(benchmark.read_output("metrics.json"))["sets"][MARKUP]["rows"]:
        value, interval = f"{row['mean_delay']:.2f}", "{:.2f}, {:.2f}".format(*row["intervals"]["mean_delay"])
        assert value in page.texts and interval in page.texts
        assert f"{value} [{interval}]" in benchmark.stdout
        assert f"{value} [{interval}]" in benchmark.read_output("results.md")


def test_only_the_page_has_the_operating_points(benchmark, page):
    assert "cut-offs at 300 ms" in page.texts
    assert "cut-offs at 300 ms" not in benchmark.read_output("results.md")


@pytest.mark.parametrize(
    ("pause_count", "interval", "expected"),
    [
        (200, [0.1, 0.3], "cuts off fewer"),
        (200, [-0.3, -0.1], "cuts off more"),
        (200, [-0.1, 0.1], "no clear"),
        (199, [0.1, 0.3], "too few"),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_support(pause_count, interval, expected):
    values = Metrics.read(VERSION1_METRICS_PATH).to_dict()
    result = values["sets"]["tones"]
    result["rows"][0]["counts"]["pauses"] = pause_count
    result["same_delay"][0]["minus_adapter"]["intervals"]["cutoff_rate"] = interval
    assert expected in dict(build_verdict(Metrics.model_validate(values)))["tones"]


def test_the_verdict_on_version_1_metrics_makes_no_unrecorded_claim():
    verdict = dict(build_verdict(Metrics.read(VERSION1_METRICS_PATH)))
    assert verdict["Policy"] == "threshold 0.2, doubt_wait 0, confirm_horizon 0, timeout 1.5."
    assert "speaker" not in verdict["tones"]
