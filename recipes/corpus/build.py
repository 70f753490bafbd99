"""Build the corpus directory that the other recipes read, from unpacked public downloads."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message
from causalturn.utils.output_directory import OutputDirectory
from recipes.corpus.parts import PARTS, Download


def build_corpus(downloads: Path, output_directory: Path, names: Sequence[str], overwrite: bool) -> None:
    """Build the parts `names` from `downloads`. Only files that an earlier build recorded are ever replaced."""
    patterns = {name: [f"{name}/{output}" for output in PARTS[name].outputs] for name in names}
    pending = [
        name for name in names if overwrite or not all((output_directory / path).exists() for path in patterns[name])
    ]
    _check_downloads(downloads, pending)
    with OutputDirectory(output_directory, overwrite, inputs=[downloads]) as output:
        for name in pending:
            output.check_writable(f"corpus-{name}", patterns[name])
        for name in names:
            if name not in pending:
                log_message(f"kept {output_directory / name}: --overwrite builds it again")
                continue
            with output.stage(f"corpus-{name}") as staging_directory:
                (staging_directory / name).mkdir()
                PARTS[name].write(downloads, staging_directory / name)
            log_message(f"built {output_directory / name}")


def _check_downloads(downloads: Path, names: Sequence[str]) -> None:
    missing: dict[Download, str] = {}
    for name in names:
        for download, pattern in PARTS[name].inputs:
            if not any((downloads / download.directory).glob(pattern)):
                missing.setdefault(download, f"{download.directory}/{pattern} (download {download.url})")
    if missing:
        raise InputError(
            f"{downloads} lacks {', '.join(missing.values())}: see recipes/corpus/README.md, or build less with --only"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m recipes.corpus.build", description=__doc__)
    parser.add_argument("downloads", type=Path, help="the directory that holds the unpacked downloads")
    parser.add_argument("--out", type=Path, required=True, metavar="DIRECTORY", help="the corpus directory to build")
    parser.add_argument(
        "--only", action="append", choices=PARTS, metavar="NAME", help="build this part; repeatable: %(choices)s"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the files of an earlier build")
    options = parser.parse_args()
    names = [name for name in PARTS if not options.only or name in options.only]
    try:
        build_corpus(options.downloads.resolve(), options.out.resolve(), names, options.overwrite)
    except (InputError, OSError) as error:
        log_message(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        log_message("stopped: run the same command to resume")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
