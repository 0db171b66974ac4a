"""Configuration of torch's CPU memory allocator."""

import os
from pathlib import Path


def enable_huge_pages() -> None:
    """Enable transparent huge pages on Linux, unless `THP_MEM_ALLOC_ENABLE` is already set.

    Filling a newly allocated large tensor is six times faster with them. The call has no effect after torch has
    allocated its first tensor.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
