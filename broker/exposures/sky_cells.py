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


def healpix_near(ra: float, dec: float, radius: float, level: int) -> NDArray[np.int64]:
    """The nested HEALPix pixels, by which Gaia names its files, that reach into a circle."""
    from astropy.units import deg
    from astropy_healpix import HEALPix

    return np.asarray(HEALPix(2**level, "nested").cone_search_lonlat(ra * deg, dec * deg, radius * deg))


@functools.cache
def _cell_centres() -> Floats:
    cells = np.arange(180 * 360)
    return unit_vectors(cells % 360 + 0.5, cells // 360 - 89.5)
