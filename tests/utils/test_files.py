import pytest

from causalturn.utils import files
from causalturn.utils.errors import InputError
from causalturn.utils.files import parse_json, read_numbered_lines, read_text, write_atomically


def test_lines_are_streamed_up_to_the_length_limit(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_bytes("\ufeffa\r\n\r\nb\u2028c\n".encode() + b"x" * (files.MAX_LINE_LENGTH + 1))
    lines = read_numbered_lines(path)
    assert [next(lines), next(lines)] == [(1, "a"), (3, "b\u2028c")]
    with pytest.raises(InputError, match="line 4 is over the limit of 16 MiB"):
        next(lines)


def test_unreadable_text_is_an_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_LENGTH", 100)
    (tmp_path / "large").write_text("x" * 101)
    (tmp_path / "utf16").write_text("x", encoding="utf-16")
    for name, cause in {"large": "over the limit", "utf16": "not UTF-8", "a\0b": "NUL", "absent": "No such"}.items():
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path / name)


def test_deeply_nested_json_is_an_input_error():
    assert parse_json("[" * 150 + "]" * 150, "rows.jsonl")
    with pytest.raises(InputError, match=r"rows\.jsonl is not valid JSON: recursion limit"):
        parse_json("[" * 100_000, "rows.jsonl")


def test_writing_a_directory_replaces_files_by_name_and_keeps_the_others(tmp_path):
    (directory := tmp_path / "output").mkdir()
    for name in ("record.json", "notes.txt"):
        (directory / name).write_text("old")
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / "record.json").write_text("new")
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"record.json": "new", "notes.txt": "old"}
    assert list(tmp_path.iterdir()) == [directory]
