"""The packaged configs. This module imports only the standard library, so that listing them is fast."""

from importlib.resources import files
from pathlib import Path


def list_presets() -> dict[str, Path]:
    """Return the path of each preset, by name."""
    directory = Path(str(files("causalturn_configs")))
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def read_preset_summary(path: Path) -> str:
    """Return the comment on the first line of the preset at `path`."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
