"""Light that is not a plain point: galaxies, and the halos, spikes and ghosts of bright stars.

Positions are 0-based pixels as complex numbers, x + iy; fluxes are electrons.
"""

from collections.abc import Callable
from dataclasses import dataclass

import galsim
import numpy as np
from numpy.typing import ArrayLike, NDArray

from broker.arrays import Floats, Image, Points
from training.simulation.psf import RADIUS, STRUT_DEGREES

Scatter = Callable[[int, np.random.Generator], NDArray[np.complex64]]

WINGS_SHARE = 0.012  # of a star's light, beyond the tabulated PSF
WINGS_REACH = 800
_SPIKES_SHARE = 0.3
_PHOTONS_AT_ONCE = 1_000_000
GHOST_RADIUS, _GHOST_WIDTH = 34.0, 3.5


@dataclass(frozen=True, slots=True)
class Galaxies:
    """Sersic profiles, one for each element."""

    position: Points
    flux: Floats
    index: Floats  # 0.5 to 6, drawn to the nearest half
    radius: Floats  # half-light, along the major axis, in pixels
    axis_ratio: Floats
    angle: Floats  # of the major axis, in radians from x


def deposit(image: Image, positions: NDArray[np.complexfloating], charge: ArrayLike = 1) -> None:
    """Add charge to the pixels that hold these positions; those off the image are lost."""
    rows, columns = image.shape
    x, y = np.rint(positions.real).astype(np.int64), np.rint(positions.imag).astype(np.int64)
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    charges = np.broadcast_to(np.asarray(charge, np.float32), x.shape)
    np.add.at(image.reshape(-1), (y * columns + x)[inside], charges[inside])


def shoot_galaxies(image: Image, galaxies: Galaxies, scatter: Scatter, rng: np.random.Generator) -> None:
    """Add galaxies photon by photon, and so with their own noise. ``scatter`` is a PSF's."""
    counts = rng.poisson(galaxies.flux)
    indices = np.round(galaxies.index * 2) / 2
    turn = galaxies.radius * np.exp(1j * galaxies.angle)
    for index in np.unique(indices):
        profile = galsim.Sersic(index, half_light_radius=1)
        photons = np.repeat(np.flatnonzero(indices == index), counts[indices == index])
        for start in range(0, len(photons), _PHOTONS_AT_ONCE):
            of = photons[start : start + _PHOTONS_AT_ONCE]
            shot = profile.shoot(len(of), galsim.BaseDeviate(int(rng.integers(1, 2**31))))
            offsets = (shot.x + 1j * shot.y * galaxies.axis_ratio[of]) * turn[of]
            deposit(image, galaxies.position[of] + offsets + scatter(len(of), rng))


def shoot_wings(image: Image, at: complex, flux: float, rng: np.random.Generator) -> None:
    """Add what a bright star throws beyond the tabulated PSF: a halo that falls as r^-3, and six spikes."""
    count = rng.poisson(WINGS_SHARE * flux)
    radius = RADIUS / rng.uniform(RADIUS / WINGS_REACH, 1, count)
    angle = rng.uniform(0, 2 * np.pi, count)
    spiked = slice(int(_SPIKES_SHARE * count))
    angle[spiked] = np.radians(STRUT_DEGREES + 60 * rng.integers(6, size=spiked.stop))
    angle[spiked] += rng.normal(0, 0.9, spiked.stop) / radius[spiked]
    offsets = radius * np.exp(1j * angle)
    beyond_table = np.maximum(np.abs(offsets.real), np.abs(offsets.imag)) > RADIUS + 0.5
    deposit(image, at + offsets[beyond_table])


def shoot_ghost(image: Image, at: complex, flux: float, rng: np.random.Generator) -> None:
    """Add a defocused image of the pupil: a ring, with a brighter side."""
    count = rng.poisson(flux)
    angle = rng.vonmises(0.7, 0.5, count)
    deposit(image, at + rng.normal(GHOST_RADIUS, _GHOST_WIDTH, count) * np.exp(1j * angle))
