"""Self-contained HTML pages. Jinja escapes every value, so a transcript cannot inject markup."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from jinja2 import Environment, PackageLoader, StrictUndefined

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.utils.files import write_bytes

_PEAK_AMPLITUDE = 0.9


def encode_image_uri(svg: str) -> str:
    return _encode_data_uri("image/svg+xml", svg.encode())


def normalize_peak(audio: Samples) -> Samples:
    return audio * np.float32(_PEAK_AMPLITUDE / max(float(np.abs(audio).max()), 1e-6))


def encode_audio_uri(audio: Samples) -> str:
    """Return `audio`, peak-normalized, as an MP3 data URI."""
    mp3 = io.BytesIO()
    soundfile.write(mp3, normalize_peak(audio), SAMPLE_RATE, format="MP3")
    return _encode_data_uri("audio/mpeg", mp3.getvalue())


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the file `template` of the templates directory with `values`, and write it to `path`."""
    environment = Environment(loader=PackageLoader("causalturn.reporting"), autoescape=True, undefined=StrictUndefined)
    write_bytes(path, environment.get_template(template).render(**values).encode())


def _encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
