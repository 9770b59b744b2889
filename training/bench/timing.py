"""What all benchmarks share: their inputs, their clocks and the table that they fill."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from broker.errors import BrokerError
from training.simulation import SimulatedField, Simulation, simulate

SMALL, LARGE = "small", "large"
_PLANS = {
    SMALL: Simulation(seed=901, pixels=768, movers=12, mags=(20, 25), rates=(0.5, 30)),
    LARGE: Simulation(seed=902, ccds=1, movers=300, mags=(20, 26), rates=(0.5, 30)),
}
FIELD_SIZES = "768 px a side; one CCD"
_REPEAT_BELOW_S = 12.0
_REPEATS = 3


class Run(NamedTuple):
    seconds: float
    peak_gb: float  # of memory that is not a mapped file; 0 where the system does not say


@dataclass
class Bench:
    folder: Path
    sizes: Sequence[str]
    say: Callable[[str], None]
    rows: dict[tuple[str, str, str], dict[str, str]] = field(default_factory=dict)
    _fields: dict[Simulation, SimulatedField] = field(default_factory=dict)

    def plan(self, size: str, *, raw: bool = False, nisp: bool = False) -> Simulation:
        return replace(_PLANS[size], raw=raw, nisp=nisp)

    def simulated(self, plan: Simulation) -> SimulatedField:
        if plan not in self._fields:
            self._fields[plan] = simulate(plan, self.folder / f"field-{len(self._fields)}")
        return self._fields[plan]

    def note(self, feature: str, interface: str, inputs: str, size: str, result: float | str) -> None:
        """Enter seconds, or a figure in words."""
        text = result if isinstance(result, str) else f"{result:.3g} s" if result < 100 else f"{result:.0f} s"
        self.rows.setdefault((feature, interface, inputs), {})[size] = text
        self.say(f"{feature}, {interface}, {size}: {text}")

    def table(self) -> str:
        """In Markdown."""
        rows = [("Feature", "Interface", "Small; large input", "Small", "Large")]
        rows += [(*key, cells.get(SMALL, ""), cells.get(LARGE, "")) for key, cells in self.rows.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def typical(measure: Callable[[], float]) -> float:
    """The median of three after a first that warms the caches; or that first, if it is long."""
    first = measure()
    return first if first > _REPEAT_BELOW_S else statistics.median(measure() for _ in range(_REPEATS))


def time_call(work: Callable[[], object]) -> float:
    return typical(lambda: timed(work))


def time_command(*arguments: object) -> float:
    return typical(lambda: run_python("-m", *arguments).seconds)


def time_detect(bench: Bench, *arguments: object) -> float:
    return typical(lambda: run_detect(bench, *arguments).seconds)


def run_detect(bench: Bench, *arguments: object, variables: Mapping[str, str] | None = None) -> Run:
    """``sso-broker detect``, into a new folder."""
    with TemporaryDirectory(dir=bench.folder) as out:
        return run_python("-m", "broker", "detect", *arguments, "--out", out, variables=variables)


def run_python(*arguments: object, variables: Mapping[str, str] | None = None, may_fail: bool = False) -> Run:
    """One whole process."""
    command, peak_kb = [sys.executable, *map(str, arguments)], 0
    started = time.perf_counter()
    with subprocess.Popen(
        command,
        env={**os.environ, **(variables or {})},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                errors = process.communicate(timeout=0.1)[1]
                break
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max(peak_kb, int(status.split("RssAnon:")[1].split()[0]))
    if process.returncode and not may_fail:
        raise BrokerError(f"{' '.join(command[1:4])} failed: {errors.strip().splitlines()[-1:]}")
    return Run(time.perf_counter() - started, peak_kb / 1e6)
