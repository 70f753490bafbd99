from causalturn.utils.logging import escape_control_characters, log_message, track_progress


def test_terminal_escapes_are_logged_as_plain_text(capsys):
    log_message("é \x1b[2J\x9b\r\udcff [red].wav")
    assert capsys.readouterr().err == "é \\x1b[2J\\x9b\\r\\udcff [red].wav\n"
    assert escape_control_characters("a\nb") == "a\\nb"


def test_redirected_progress_is_logged_every_30_seconds(capsys, monkeypatch):
    monkeypatch.setattr("causalturn.utils.logging.monotonic", iter(range(0, 200, 20)).__next__)
    assert list(track_progress("abcde", "Aligning")) == list("abcde")
    assert capsys.readouterr().err == "Aligning: 2/5, 0:01:00 remaining\nAligning: 4/5, 0:00:20 remaining\n"
