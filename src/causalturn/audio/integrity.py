"""Length checks for WAV and Ogg, whose truncation FFmpeg does not report."""

import re
import struct
from pathlib import Path
from typing import Literal

_CHUNK_HEADER = struct.Struct("<4sI")
_CHUNK_ID = re.compile(rb"(?!RIFF)[\w ]{4}")
_RIFF_HEADER_BYTES = 12
# RF64, the WAV variant for files over 4 GiB, declares its lengths in a leading ds64 chunk.
_RF64_HEADER = re.compile(rb"(?s)RF64.{4}WAVEds64.{12}(?P<data_length>.{8})")
_RF64_HEADER_BYTES = 36
# A recorder that streams a WAV file cannot know its length, and declares 0 or about 2 or 4 GiB.
_MIN_PLACEHOLDER_LENGTH = 0x7FFF0000
# Taggers append up to this much after the last chunk.
_MAX_TRAILER_BYTES = 512
_OGG_HEADER_BYTES = 27
_MAX_OGG_PAGE_BYTES = 65_307


def check_wav_length(path: Path) -> Literal["valid", "truncated", "stale"] | None:
    """Compare the declared length of the data chunk with the file's size.

    Returns:
        "stale" if more audio follows the chunk, and None if the file is not a WAV file.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if rf64_header := _RF64_HEADER.match(file.read(_RF64_HEADER_BYTES)):
            return "truncated" if int.from_bytes(rf64_header["data_length"], "little") > file_size else "valid"
        file.seek(0)
        if not re.match(rb"(?s)RIFF.{4}WAVE", file.read(_RIFF_HEADER_BYTES)):
            return None
        chunk_id = b""
        while chunk_id != b"data":
            if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
                return "valid"
            chunk_id, length = _CHUNK_HEADER.unpack(header)
            remaining = file_size - file.tell() - length
            file.seek(length + length % 2, 1)
        if remaining < -1:
            return "truncated" if length < _MIN_PLACEHOLDER_LENGTH else "valid"
        if remaining <= _MAX_TRAILER_BYTES:
            return "valid"
        chunk_id, length = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
    is_metadata = chunk_id.startswith(b"ID3") or (_CHUNK_ID.match(chunk_id) and length <= remaining)
    return "valid" if is_metadata else "stale"


def is_ogg_truncated(path: Path) -> bool:
    """Return whether the file ends inside a page. A stream that merely lacks its end-of-stream flag is accepted."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MAX_OGG_PAGE_BYTES))
        tail = file.read()
    page = tail[max(0, tail.rfind(b"OggS")) :]
    if len(page) < _OGG_HEADER_BYTES:
        return True
    header_length = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    return len(page) < header_length + sum(page[_OGG_HEADER_BYTES:header_length])
