from causalturn.core.timeline import Timeline, Word

CALL = Timeline("id", "speaker", 20, other_turns=(Word("a", 0, 1), Word("b", 2, 3), Word("c", 6, 9), Word("d", 15, 16)))


def test_a_crop_keeps_the_previous_turn_and_the_overlapping_turns_of_the_other_side():
    assert CALL.crop(5, 10).other_turns == (Word("b", -3, -2), Word("c", 1, 4))
    assert [CALL.crop(5, 10).get_previous_turn(time) for time in (0, 3.9, 4)] == ["b", "b", "c"]


def test_a_prefix_excludes_the_other_sides_unfinished_turn():
    assert [turn.text for turn in CALL.until(8).other_turns] == ["a", "b"]
    assert CALL.get_previous_turn(0.5) == ""
