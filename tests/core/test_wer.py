import subprocess
import sys

import pytest

from causalturn.core.wer import count_prefix_errors, count_word_errors


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("oh one three two", "0132.", (0, 4)),
        ("five five five", "55", (1, 3)),
        ("june first nineteen sixty seven", "June 1st, 1967", (0, 7)),
        ("l o w e l l", "LOWELL", (0, 1)),
        ("um I'd like a b", "I'd like A-B", (1, 4)),
        ("mm-hmm", "", (2, 2)),
    ],
)
def test_written_forms_are_not_errors_and_fillers_count(reference, hypothesis, expected):
    assert count_word_errors(reference, hypothesis) == expected


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("four thirty p m i think", "4:30 PM, I think"),
        ("four thirty p m", "4.30pm"),
        ("four oh five a m", "4:05 a.m."),
        ("eight a m", "8:00 A.M."),
        ("oh three o'clock p m", "Oh, 3 p.m."),
        ("a hundred and eight dollars", "$108.00"),
        ("one twenty five dollars", "125 dollars"),
        ("one dollar", "$1"),
        ("four dollars and five cents", "$4.05"),
        ("four dollars and five cents", "4 dollars and 5 cents"),
        ("fifty cents", "$0.50"),
        ("twelve thousand pounds", "£12,000"),
        ("two point five million dollars", "$2.5 million"),
        ("three point five percent", "3.5%"),
        ("eight hundred double five five, oh one twenty three", "(800) 555-0123"),
        ("two eighty first street oregon o five eight seven four", "280 1st Street, Oregon 05874"),
        ("send a new one in one second to room 4", "Send a new 1 in 1 second to room four."),
    ],
)
def test_spoken_and_written_numbers_are_equal_in_both_directions(spoken, written):
    errors, word_count = count_word_errors(spoken, written)
    assert (errors, count_word_errors(written, spoken)) == (0, (0, word_count))


@pytest.mark.parametrize(
    ("spoken", "written", "expected"),
    [
        ("a hundred and eight dollars", "$18", (1, 4)),
        ("four thirty p m", "43pm", (1, 4)),
        ("ten dollars", "10", (1, 3)),
    ],
)
def test_a_wrong_value_is_an_error(spoken, written, expected):
    assert count_word_errors(spoken, written) == expected


def test_prefix_errors_cover_only_the_first_words():
    assert count_prefix_errors(["a", "b", "c"], ["a", "x", "y"], 2) == (1, 2)


def test_scoring_numbers_does_not_import_torch():
    script = (
        "import sys; from causalturn.core import events, wer; "
        "print(wer.count_word_errors('seventy five', '75'), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(0, 2) False\n"
