"""How hot loops are compiled, and how many can run at once."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

P = ParamSpec("P")
R = TypeVar("R")

# Lets sums vectorise, but keeps NaN and infinity meaningful.
_RELAXED_ARITHMETIC = {"reassoc", "contract", "arcp", "nsz", "afn"}


class _LeanCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code without first setting up the compiler, which takes longer than a small field."""

    def load_overload(self, signature: object, context: object) -> object:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a serial loop that releases the GIL, so that threads share pixels, and keep it on disk."""
    # numba notices only changes to a kernel's own file, not to the kernels and constants compiled into it.
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename).parent):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=_RELAXED_ARITHMETIC)(function)
    with suppress(RuntimeError):  # neither the install nor the home folder can be written to
        compiled._cache = _LeanCache(function)
    return cast("Callable[P, R]", compiled)


@cache
def _fingerprint(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def announce_compilation(say: Callable[[str], None]) -> None:
    """Tell the user, once, if a kernel has to be compiled."""
    notices = ["Compiling the kernels, which takes up to half a minute and is done only once"]

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if notices:
                say(notices.pop())

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Announcer())
