"""What the disk under the brokers does for a plain program that syncs."""

import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

from .install import WORK
from .scenario import MIB, Reading, Row

SYSTEM = "disk"
ROWS = Row("disk", "megabytes_per_second"), Row("disk", "sync_us")
WRITERS = 4
WRITE_BYTES = 8 * MIB
WRITES = 8


def probe() -> Reading:
    """Appends to new files in parallel with a sync after each write, then overwrites one block."""
    data = random.randbytes(WRITE_BYTES)

    def write(file: IO[bytes], piece: bytes, at: int) -> float:
        began = time.monotonic()
        os.pwrite(file.fileno(), piece, at)
        os.fdatasync(file.fileno())
        return time.monotonic() - began

    def append(file: IO[bytes]) -> None:
        for number in range(WRITES):
            write(file, data, number * WRITE_BYTES)

    with ExitStack() as opened, ThreadPoolExecutor(WRITERS) as pool:
        small, *large = [opened.enter_context(TemporaryFile(dir=WORK)) for _ in range(WRITERS + 1)]
        os.sync()
        began = time.monotonic()
        list(pool.map(append, large))
        rate = WRITERS * WRITES * WRITE_BYTES / (time.monotonic() - began) / 1e6
        sync = statistics.median(write(small, data[:4096], 0) for _ in range(200))
    return {"disk": {"megabytes_per_second": rate, "sync_us": sync * 1e6}}
