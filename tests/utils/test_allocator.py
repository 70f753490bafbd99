import platform
import subprocess
import sys

import pytest

# In a process of its own, since the allocator's settings cannot be undone.
FRAGMENTATION_SCRIPT = """
import psutil
from causalturn.utils.allocator import retain_freed_memory, trim_heap

retain_freed_memory()
small_blocks = []
for index in range(40):
    large_block = b"x" * ((4 << 20) + index * (64 << 10))
    small_blocks.append((b"x" * 100_000, large_block))
small_blocks, large_block = [small_block for small_block, _ in small_blocks], None
for max_growth_bytes in (1 << 30, 100 << 20):
    trim_heap(max_growth_bytes)
    print(psutil.Process().memory_info().rss >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_free_pages_inside_the_heap_are_released_only_above_the_limit():
    output = subprocess.check_output([sys.executable, "-c", FRAGMENTATION_SCRIPT], text=True)
    retained_megabytes, trimmed_megabytes = map(int, output.split())
    assert retained_megabytes > 200
    assert trimmed_megabytes < 60
