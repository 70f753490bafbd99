"""Allocation of the slots of a static key-value cache. A slot holds one token's keys and values for every layer."""

from collections import OrderedDict
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

type Slots = NDArray[np.int64]

#: Receives the keys and values of padding tokens, and is never read.
PADDING_SLOT = 0


class SlotPool:
    """`capacity` slots, numbered from 1. An allocation lasts until the next `start_batch`, unless it is retained."""

    def __init__(self, capacity: int):
        self.capacity = capacity
        self._is_free = np.arange(capacity + 1) != PADDING_SLOT
        #: In order of last use.
        self._retained: OrderedDict[Hashable, Slots] = OrderedDict()
        self._retained_count = 0
        self._available: Slots = np.empty(0, np.int64)

    def start_batch(self, slot_count: int) -> None:
        """Release the last batch's slots, and evict the least recently used entries until `slot_count` are free."""
        while self._retained_count + slot_count > self.capacity:
            self._evict_oldest()
        self._available = np.flatnonzero(self._is_free[: 1 + self._retained_count + slot_count])

    def allocate(self, count: int) -> Slots:
        """Return `count` of the slots that `start_batch` reserved."""
        if count > len(self._available):
            raise RuntimeError(f"{count} slots were requested, and {len(self._available)} are reserved")
        slots, self._available = self._available[:count], self._available[count:]
        return slots

    def retain(self, key: Hashable, slots: Slots) -> None:
        """Keep the allocated `slots` for later batches, unless `key` already has an entry."""
        if key not in self._retained:
            self._retained[key] = slots.copy()
            self._retained_count += len(slots)
            self._is_free[slots] = False

    def get_retained(self, key: Hashable) -> Slots | None:
        """Return the slots of `key`, or None."""
        if key in self._retained:
            self._retained.move_to_end(key)
        return self._retained.get(key)

    def clear(self) -> None:
        """Evict every entry."""
        while self._retained:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        _, slots = self._retained.popitem(last=False)
        self._retained_count -= len(slots)
        self._is_free[slots] = True
