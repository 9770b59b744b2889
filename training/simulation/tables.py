"""The truth about a simulated field's movers, and a reference catalogue of its stars."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from broker.times import julian_year
from training.simulation.geometry import on_plane, on_sky
from training.simulation.plan import Simulation
from training.simulation.sequence import Shot, epoch_mjd
from training.simulation.sky import Sky

EDGE_PIXELS = 5  # a mover nearer than this to the edge of the silicon does not count as exposed
REFERENCE_LIMIT_MAG = 21.0
_REFERENCE_EPOCH = 2016.0
_REFERENCE_ERROR_ARCSEC = 0.001
_PROPER_MOTION_MAS = 8.0


def truth_rows(simulation: Simulation, sky: Sky, shots: Sequence[Shot]) -> Iterator[Sequence[object]]:
    """Positions in degrees at ``mjd``, rates in arcsec/h, and AB magnitudes without the light curve."""
    movers, centre = sky.movers, (simulation.ra, simulation.dec)
    exposures = np.zeros(len(movers.mag), np.int64)
    for shot in (shot for shot in shots if shot.is_dither):
        pixels = shot.pointing.pixels(movers.at(shot.middle_hours))
        usable = [panel for panel in shot.plane.panels if not shot.is_mirrored(panel, simulation)]
        # Quadrants of one CCD touch, so the margin is tested on the points around, not on each quadrant.
        around = pixels + EDGE_PIXELS * np.array([[1 + 1j], [1 - 1j], [-1 + 1j], [-1 - 1j]])
        on_silicon = np.zeros(around.shape, np.bool_)
        for panel in usable:
            on_silicon |= panel.holds(around - panel.corner, 2)
        exposures += on_silicon.all(axis=0)
    ra, dec = on_sky(movers.position, *centre)
    rate = on_plane(*on_sky(movers.at(1), *centre), ra, dec)
    columns = {"ra": ra, "dec": dec, "mjd": np.full(len(ra), epoch_mjd(simulation))}
    columns |= {"rate_ra": rate.real, "rate_dec": rate.imag, "mag": movers.mag}
    colours = {band: movers.mag + colour for band, colour in movers.colours.items() if band != "I_E"}
    return _rows({**columns, "exposures": exposures, **colours})


def reference_rows(simulation: Simulation, sky: Sky) -> Iterator[Sequence[object]]:
    """As the Gaia archive has them: positions in 2016, with the proper motions that bring them to today."""
    rng = np.random.default_rng([simulation.seed, 7])
    bright = sky.stars.mag < REFERENCE_LIMIT_MAG
    motion_mas, error = (
        rng.normal(0, size, 2 * bright.sum()).view(np.complex128)
        for size in (_PROPER_MOTION_MAS, _REFERENCE_ERROR_ARCSEC)
    )
    years = julian_year(epoch_mjd(simulation)) - _REFERENCE_EPOCH
    today = on_sky(sky.stars.position[bright] + error, simulation.ra, simulation.dec)
    ra, dec = on_sky(-motion_mas * years / 1000, *today)
    motion_mas = on_plane(*today, ra, dec) * 1000 / years  # north is another way there, near a pole
    columns = {"ra": ra, "dec": dec, "pmra": motion_mas.real, "pmdec": motion_mas.imag}
    return _rows(
        columns | {"ref_epoch": np.full(len(ra), _REFERENCE_EPOCH), "phot_g_mean_mag": sky.stars.mag[bright]}
    )


def _rows(columns: Mapping[str, ArrayLike]) -> Iterator[Sequence[object]]:
    yield list(columns)
    yield from zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
