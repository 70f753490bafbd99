import random
import subprocess
import sys

import pytest

from causalturn.core.numerals import format_number_words, format_numerals
from causalturn.labeling.dictation.parsing import find_dictation
from causalturn.labeling.dictation.patterns import load_builtin_patterns
from causalturn.labeling.markers import TOKEN_BREAK

PHONE_WORDS = "four one five five five five oh one two three"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's four thirty p m.", "It's 4:30 PM."),
        ("Nine fifteen A.M. on Monday, or four oh five p.m.", "9:15 AM on Monday, or 4:05 PM."),
        ("Is four-thirty p. m.? Or eight am?", "Is 4:30 PM? Or 8 AM?"),
        ("oh three o'clock p m", "oh 3:00 PM"),
        ("Oh, twelve forty five PM", "Oh, 12:45 PM"),
        ("nine nine thirty a m", "nine 9:30 AM"),
        ("At four oh five, or five o'clock.", "At 4:05, or 5 o'clock."),
        ("Seven twenty in the morning", "7:20 in the morning"),
        ("Room four oh five.", "Room 405."),
        ("A hundred and eight dollars.", "$108."),
        ("hundred and eight dollars", "$108"),
        ("It is one twenty five dollars", "It is $125"),
        ("Four dollars and five cents, or four dollars fifty.", "$4.05, or $4.50."),
        ("Twenty-five hundred euros", "€2,500"),
        ("Two twenty dollar bills", "Two $20 bills"),
        ("Between one hundred and two hundred", "Between 100 and 200"),
        ("About three point one four percent of two point five million.", "About 3.14% of 2.5 million."),
        ("two eighty two first street", "282 First Street"),
        ("two eighty first street", "280 First Street"),
        ("two hundred first street", "200 First Street"),
        ("zero six eight Main Street, Oregon, o five eight seven four", "068 Main Street, Oregon, 05874"),
        ("Three fifty West forty second Street", "350 West 42nd Street"),
        ("Nine five four, oh three.", "95403."),
        ("Four one five, five five five; oh one two three.", "415-555-0123."),
        ("Oh, four one five, five five five; oh one two three.", "Oh, 415-555-0123."),
        ("Four one five. Um, triple five, fifty five twelve.", "415-555-5512."),
        ("one eight hundred five five five twelve hundred", "1-800-555-1200"),
        ("Four one five, five five", "41555"),
        ("four one one one, " + "double two oh three, " * 2 + "forty forty.", "4111 2203 2203 4040."),
        (f"My account number is {PHONE_WORDS}", "My account number is 4155550123"),
        ("June twenty first nineteen sixty seven", "June 21st, 1967"),
        ("June five, nineteen oh five", "June 5, 1905"),
        ("The first of May two thousand and one", "The 1st of May 2001"),
        ("In June twenty twenty four, not the nineteen eighties", "In June 2024, not the 1980s"),
        ("Ten, twenty, thirty, forty, fifty", "10, 20, 30, 40, 50"),
        ("Ten fifteen minutes, or a thirty second delay", "10 15 minutes, or a 30 second delay"),
        (f"Area code {PHONE_WORDS}", "Area code 415-555-0123"),
        ("Seventy six seventy six dollars", "76 $76"),
        ("One hundred, and eight dollars, or one thousand, two hundred.", "$108, or 1200."),
        ("The amount is one, thirty five dollars.", "The amount is $135."),
        ("Four thirty. PM.", "4:30 PM."),
        (f"{PHONE_WORDS}, one second.", "415-555-0123, one second."),
        ("One.", "1."),
    ],
)
def test_spoken_values_are_formatted(text, expected):
    assert format_numerals(text) == expected


@pytest.mark.parametrize(
    ("context", "text", "expected"),
    [
        ("What time would you like?", "Four twenty.", "4:20."),
        ("What time would you like?", "Fourteen ten", "14:10"),
        ("What is the amount?", "One thirty.", "130."),
        ("What is your address?", "one thirty", "130"),
        ("Your zip code, one more time?", "Oh, two, one, three, nine", "02139"),
        ("What is your order number?", PHONE_WORDS, "4155550123"),
        ("What is your order number?", f"My phone is {PHONE_WORDS}", "My phone is 415-555-0123"),
        ("What is the phone number for this card?", PHONE_WORDS, "415-555-0123"),
        ("How many people?", "One moment. Two adults.", "One moment. 2 adults."),
        ("Which card?", "The new one.", "The new one."),
    ],
)
def test_the_context_selects_the_format(context, text, expected):
    assert format_numerals(text, context) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "From nine to five o' clock.",
        "One moment, send me a new one.",
        "Wait a second, no one is here for the first time.",
        "Oh, oh, the two of us may first need a one-time code.",
        "Which one am I? Thanks a million.",
        "At one point two people left, two three days ago.",
        "It's two blocks down the street, a five minute drive.",
        "A few hundred, or two thirds, saw Ocean's Eleven.",
        "Oh, 415-555-0132, $4.50, 108 dollars, 2 million, 4:30 p.m.",
        "LOWELL, one@mail.com, SW1 4AB",
    ],
)
def test_prose_and_written_values_are_unchanged(text):
    assert format_numerals(text) == text


def test_min_numeral_formats_small_numbers():
    text = "Two tickets for the third show, and one more in a second."
    assert format_numerals(text, min_numeral=2) == "2 tickets for the 3rd show, and one more in a second."


def test_each_word_has_its_input_range():
    words = format_number_words(["At", "four", "forty-five", "p", "m,", "ten", "dollars."])
    assert [(word.text, word.start, word.end) for word in words] == [
        ("At", 0, 1),
        ("4:45", 1, 3),
        ("PM,", 3, 5),
        ("$10.", 5, 7),
    ]


@pytest.mark.parametrize(
    "name", ["last_four", "card", "postcode", "phone", "quantity", "birth_date", "date", "address"]
)
def test_dictated_values_have_the_written_form_of_their_pattern(name):
    pattern, generator = load_builtin_patterns()[name], random.Random(0)
    forms = [form for form in pattern.elements if all(element.name != "capital" for element in form)]
    for _ in range(200):
        text = " ".join(
            generator.choice(list(element.slot or ["maple", "hill"]))
            for element in generator.choice(forms)
            for _ in range(generator.randint(element.min_count, min(element.max_count, element.min_count + 1)))
        )
        context = generator.choice(pattern.asks)
        (match,) = find_dictation(text.split(), context, [pattern])
        if not (text.startswith("oh") and name in ("quantity", "address")):  # an interjection
            assert format_numerals(text, context) == match.text.replace(TOKEN_BREAK, "")


def test_ranges_partition_any_input_and_digits_pass_through():
    vocabulary = (
        "oh o zero one two five nine twelve nineteen twenty thirty twenty-one five-five hundred thousand million a and "
        "double first second point percent dollars cents p m a.m. o'clock June may of the main street um - 42 $7 é"
    )
    generator = random.Random(0)
    for _ in range(3000):
        words = [
            word + generator.choice(["", "", "", "", "", ",", "."])
            for word in generator.choices(vocabulary.split(), k=generator.randint(1, 12))
        ]
        formatted = format_number_words(words, generator.choice(["", "What time?", "Your phone?", "Your address?"]))
        assert [index for word in formatted for index in range(word.start, word.end)] == list(range(len(words)))
        assert all(word.start < word.end and word.text.split() == [word.text] for word in formatted)
        written_words = {(word, index) for index, word in enumerate(words) if any(map(str.isdigit, word))}
        assert written_words <= {(word.text, word.start) for word in formatted}


@pytest.mark.parametrize("phrase", ["five", "oh,", "oh, five.", "twenty,", "hundred", "five point", "um"])
def test_long_repetitions_are_formatted(phrase):
    words = f"{phrase} ".split() * 5000
    assert format_number_words(words)[-1].end == len(words)


def test_the_formatter_imports_no_numerical_library():
    script = "import sys, causalturn.core.numerals; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
