import json
import subprocess
import sys

import pytest

from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.output_directory import FILE_LIST_NAME, OutputDirectory

PATTERNS = ["pool/rows.txt", "pool/shards/*.bin"]
KILLED_WRITER = f"""
import os, sys
from causalturn.utils.files import write_atomically, write_bytes
from causalturn.utils.output_directory import OutputDirectory
with OutputDirectory(sys.argv[1]) as output, output.claim("pool", {PATTERNS}), output.stage("other") as staging:
    write_bytes(staging / "staged.txt", b"")
    write_bytes(output.path / "pool/shards/0.bin", b"")
    with write_atomically(output.path / "pool/rows.txt") as temporary_path:
        temporary_path.touch()
        os._exit(9)
"""


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix() for path in paths} - {FILE_LIST_NAME, ".causalturn.lock"}


def write_files(directory, *names):
    for name in names:
        write_bytes(directory / name, name.encode())


def test_remove_deletes_only_recorded_files(tmp_path):
    write_files(tmp_path, "pool/before.txt")
    with OutputDirectory(tmp_path) as output:
        with output.claim("pool", PATTERNS):
            write_files(tmp_path, "pool/rows.txt", "pool/shards/0.bin", "pool/during.txt")
        write_files(tmp_path, "pool/shards/after.bin")
        output.remove("pool")
    assert list_files(tmp_path) == {"pool/before.txt", "pool/during.txt", "pool/shards/after.bin"}


def test_files_of_a_killed_process_are_recovered_and_its_lock_is_released(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path], check=False).returncode == 9
    write_files(tmp_path, "pool/notes.txt")
    with OutputDirectory(tmp_path) as output:
        assert output.list_files("pool") == [tmp_path / "pool/shards/0.bin"]
        output.remove("pool")
    assert list_files(tmp_path) == {"pool/notes.txt"}


@pytest.mark.parametrize("name", ["pool", "pool/rows.txt", "pool/rows.txt/inner", "pool/shards/mine.bin"])
def test_an_unrecorded_file_is_a_collision_even_with_overwrite(tmp_path, name):
    write_files(tmp_path, name)
    with OutputDirectory(tmp_path, overwrite=True) as output, pytest.raises(InputError, match="never overwritten"):
        output.check_writable("pool", PATTERNS)


def test_a_symbolic_link_is_not_followed(tmp_path):
    with OutputDirectory(tmp_path / "out") as output:
        with output.claim("pool", PATTERNS):
            write_files(output.path, "pool/rows.txt")
        (output.path / "pool").symlink_to((output.path / "pool").rename(tmp_path / "archive"))
        output.remove("pool")
        with pytest.raises(InputError, match="symbolic link"):
            output.check_writable("pool", PATTERNS)
    assert list_files(tmp_path / "archive") == {"rows.txt"}


def test_staged_files_replace_their_group_unless_a_name_collides(tmp_path):
    def publish_files(*names):
        with OutputDirectory(tmp_path) as output, output.stage("export") as staging_directory:
            write_files(staging_directory, *names)

    write_files(tmp_path, "mine.txt")
    publish_files("old.txt", "a/[1].txt")
    with pytest.raises(InputError, match="never overwritten"):
        publish_files("mine.txt")
    assert list_files(tmp_path) == {"mine.txt", "old.txt", "a/[1].txt"}
    publish_files("new.txt")
    assert list_files(tmp_path) == {"mine.txt", "new.txt"}


@pytest.mark.parametrize("name", ["out", "out/pool", "out/pool/shards/0.bin"])
def test_an_input_cannot_be_an_output(tmp_path, name):
    output = OutputDirectory(tmp_path / "out", inputs=[tmp_path / name])
    with pytest.raises(InputError, match="both an input and an output"), output:
        output.check_writable("pool", PATTERNS)


def test_the_lock_is_reentrant_for_one_instance_only(tmp_path):
    first, second = OutputDirectory(tmp_path), OutputDirectory(tmp_path)
    with first:
        with first:
            pass
        with pytest.raises(InputError, match="in use"), second:
            pass
    with second:
        assert second.list_files("pool") == []


def test_a_file_list_cannot_name_a_path_outside_its_directory(tmp_path):
    content = {"format": "causalturn-file-list", "version": 1, "files": {"pool": ["../mine.txt"]}}
    (tmp_path / FILE_LIST_NAME).write_text(json.dumps(content))
    with pytest.raises(InputError, match="not a path inside"), OutputDirectory(tmp_path):
        pass
