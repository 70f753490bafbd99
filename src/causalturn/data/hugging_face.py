"""A pool as a Hugging Face dataset, for training loops outside this package."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow
from datasets import Dataset, DatasetDict

from causalturn.data.pool import Split, read_pool
from causalturn.labeling.markers import has_end_marker, strip_markers, strip_token_breaks


def load_pool_dataset(directory: str | Path) -> DatasetDict:
    """Return the `train` and `holdout` splits of the pool in `directory`. Audio is rendered when a row is read.

    A row has the stored `schema`, `cut` and `context`, and:

    - `audio`: float32 samples at 16 kHz up to the cut, with the example's augmentation;
    - `target`: the transcript with its markers, and without token breaks;
    - `text`: the transcript without markers;
    - `ends_turn`: whether the turn has ended at the cut.
    """
    pool = read_pool(Path(directory))
    return DatasetDict({"train": _create_dataset(pool.train), "holdout": _create_dataset(pool.holdout)})


def _create_dataset(split: Split) -> Dataset:
    targets = split.get_column("target")
    columns = {
        **{name: split.rows[name] for name in ("schema", "cut", "context")},
        # The transform replaces this index of the stored row with its samples, so other columns can be removed.
        "audio": range(len(split)),
        "target": list(map(strip_token_breaks, targets)),
        "text": list(map(strip_markers, targets)),
        "ends_turn": list(map(has_end_marker, targets)),
    }
    dataset = Dataset(pyarrow.table(columns))
    return dataset.with_transform(partial(_render_batch, split), columns=["audio"], output_all_columns=True)


def _render_batch(split: Split, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return batch | {"audio": [split[index].render_audio() for index in batch["audio"]]} if "audio" in batch else batch
