"""Whether the process that holds a lease is still there.

A holder is written `machine/pid/start`. On the same machine the kernel can tell at once that it has
gone. Anywhere else, and for a process that is frozen, the lease has to run out.
"""

from __future__ import annotations

import functools
import os
import platform
import sys
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path


@functools.cache
def _holder(pid: int) -> str:
    # Containers share a kernel and may share a host name, but not their process ids.
    machine = platform.node()
    if sys.platform == "linux":
        try:
            machine += Path("/proc/sys/kernel/random/boot_id").read_text()
            machine += os.readlink("/proc/self/ns/pid")
        except OSError:
            machine += os.urandom(16).hex()
    return f"{blake2b(machine.encode(), digest_size=8).hexdigest()}/{pid}/{_start(pid) or ''}"


def this_process() -> str:
    return _holder(os.getpid())


def _start(pid: int) -> str | None:
    """When a process started, which tells it from a later one with its id. "gone" for a zombie."""
    with suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return "gone" if fields[0] in b"ZX" and fields[17] == b"1" else fields[19].decode()
    return None


def has_died(holder: str) -> bool:
    """True only if that is certain."""
    machine, _, rest = holder.partition("/")
    pid, _, start = rest.partition("/")
    if sys.platform == "win32" or not this_process().startswith(f"{machine}/") or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):
        pass  # Another user's process.
    return bool(start) and _start(int(pid)) not in (start, None)
