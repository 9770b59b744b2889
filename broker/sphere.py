"""Directions on the sky, without astropy's import time.

Angles are degrees, and vectors have x, y and z on their last axis.
"""

import erfa
import numpy as np
from numpy.typing import ArrayLike

from broker.arrays import Floats

ARCSEC = np.pi / 180 / 3600  # in radians


def unit_vectors(ra: ArrayLike, dec: ArrayLike) -> Floats:
    return np.asarray(erfa.ufunc.s2c(np.radians(ra), np.radians(dec)))


def local_axes(ra: ArrayLike, dec: ArrayLike) -> Floats:
    """Unit vectors outwards, east and north, with the shape ``(3, ..., 3)``."""
    east = unit_vectors(np.add(ra, 90), np.zeros_like(dec))
    return np.stack([unit_vectors(ra, dec), east, unit_vectors(ra, np.add(dec, 90))])


def to_ra_dec(vectors: Floats) -> tuple[Floats, Floats]:
    """RA runs from 0 to 360. The vectors may have any length."""
    ra, dec = np.degrees(erfa.ufunc.c2s(vectors))
    return ra % 360, dec


def separation(ra: float, dec: float, other_ra: float, other_dec: float) -> float:
    return float(np.degrees(erfa.ufunc.seps(*np.radians([ra, dec, other_ra, other_dec]))))
