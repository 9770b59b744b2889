"""Dividing the sky into cells, to find the part of a catalogue that a field needs."""

import functools

import numpy as np
from numpy.typing import NDArray

from broker.arrays import Floats, Mask
from broker.sphere import unit_vectors

_CELL_REACH_DEGREES = 0.71  # from the centre of a cell to its corners


def cell_of(ra: Floats, dec: Floats) -> NDArray[np.int64]:
    """The number of each position's cell, one degree of RA by one of Dec."""
    return np.minimum(dec + 90, 179).astype(np.int64) * 360 + np.floor(ra).astype(np.int64) % 360


def cells_near(ra: float, dec: float, radius: float) -> NDArray[np.int64]:
    """The numbers, in order, of all cells that may reach into a circle. Angles are degrees."""
    return np.flatnonzero(within(_cell_centres(), ra, dec, radius + _CELL_REACH_DEGREES))


def within(directions: Floats, ra: float, dec: float, radius: float) -> Mask:
    inside: Mask = directions @ unit_vectors(ra, dec) >= np.cos(np.radians(min(radius, 180)))
    return inside


def points_in(cells: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """RA and Dec of a grid over these cells, a twentieth of a degree fine."""
    across, up = (steps.ravel() for steps in np.meshgrid(*[np.linspace(0, 1, 21)] * 2))
    return (cells[:, None] % 360 + across).ravel(), (cells[:, None] // 360 - 90 + up).ravel()


def nested_healpix(ra: Floats, dec: Floats, level: int) -> NDArray[np.int64]:
    """The nested HEALPix index (Gorski et al. 2005), by which Gaia orders its sources and names its files."""
    side = 1 << level
    z, quarter_turns = np.sin(np.radians(dec)), ra % 360 / 90
    # Near the equator, count the diagonal lines of pixel edges that run up and down.
    rising = (side * (0.5 + quarter_turns - 0.75 * z)).astype(np.int64)
    falling = (side * (0.5 + quarter_turns + 0.75 * z)).astype(np.int64)
    up, down = rising >> level, falling >> level
    belt = (np.where(up == down, up | 4, np.where(up < down, up, down + 8)), falling % side, ~rising % side)
    # In a polar cap, count them from the pole.
    quadrant = np.minimum(quarter_turns.astype(np.int64), 3)
    reach, turned = side * np.sqrt(3 * (1 - np.abs(z))), quarter_turns - quadrant
    left, right = (np.minimum((part * reach).astype(np.int64), side - 1) for part in (turned, 1 - turned))
    cap = np.where(z > 0, (quadrant, side - 1 - right, side - 1 - left), (quadrant + 8, left, right))
    face, x, y = np.where(np.abs(z) <= 2 / 3, belt, cap)
    index: NDArray[np.int64] = face << 2 * level
    for bit in range(level):
        index |= (x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1
    return index


@functools.cache
def _cell_centres() -> Floats:
    cells = np.arange(180 * 360)
    return unit_vectors(cells % 360 + 0.5, cells // 360 - 89.5)
