"""Made-up orbits in the Minor Planet Center's MPCORB format."""

from pathlib import Path

import numpy as np

from broker.times import to_calendar


def mpcorb_line(
    name: str,
    epoch: float,
    a: float,
    e: float,
    i: float,
    node: float,
    perihelion: float,
    mean_anomaly: float,
    *,
    h: float | None = 15.0,
    u: str = "0",
    packed: str = "00001",
) -> str:
    """One orbit: the epoch is an MJD, ``a`` is in au, and angles are in degrees."""
    day = to_calendar(epoch)
    when = f"{np.base_repr(day.year // 100, 36)}{day.year % 100:02}{day.month:X}{np.base_repr(day.day, 36)}"
    size = "" if h is None else f"{h:.2f}"
    return (
        f"{packed:<7} {size:>5}  0.15 {when} {mean_anomaly % 360:9.5f}  {perihelion:9.5f}  {node:9.5f}  "
        f"{i:9.5f}  {e:9.7f} {0.9856076686 / a**1.5:11.8f} {a:11.7f}  {u}"
    ).ljust(166) + f"{name:<28}20240101\n"


def write_main_belt(path: Path, count: int, mjd: float, seed: int) -> Path:
    random = np.random.default_rng(seed)
    shapes = (
        random.uniform(2.15, 3.25, count),
        np.minimum(random.rayleigh(0.12, count), 0.6),
        random.rayleigh(7, count),
    )
    rows = np.column_stack([*shapes, *random.uniform(0, 360, (3, count))]).tolist()
    with path.open("w") as file:
        file.writelines(mpcorb_line(f"({number}) X", int(mjd), *row) for number, row in enumerate(rows, 1))
    return path
