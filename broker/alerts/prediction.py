"""Following a tracklet's great circle to another time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from broker.arrays import Floats
from broker.sphere import ARCSEC, local_axes, to_ra_dec

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord


@dataclass(frozen=True, slots=True)
class Prediction:
    """A position and its 1-sigma ellipse, from the errors of measurement: real paths also curve."""

    mjd: float  # UTC
    ra: float  # ICRS degrees
    dec: float
    semi_major_arcsec: float
    semi_minor_arcsec: float
    position_angle: float  # of the major axis, degrees east of north, 0 to 180

    @property
    def coord(self) -> "SkyCoord":
        from astropy.coordinates import SkyCoord

        return SkyCoord(self.ra, self.dec, unit="deg")


def predict(
    mjd: float,
    ra: float,
    dec: float,
    rates_arcsec_per_hour: tuple[float, float],
    covariance: Floats,
    to_mjd: float,
) -> Prediction:
    hours = (to_mjd - mjd) * 24
    outwards, east, north = local_axes(ra, dec)
    step = hours * ARCSEC * (rates_arcsec_per_hour[0] * east + rates_arcsec_per_hour[1] * north)
    angle = np.linalg.norm(step)
    target = np.cos(angle) * outwards + np.sinc(angle / np.pi) * step
    new_ra, new_dec = map(float, to_ra_dec(target))

    # North turns along the path, most of all near a pole, so the old axes are carried to the new place.
    axes = np.array([east, north])
    carried = axes - np.outer(axes @ target, outwards + target) / (1 + outwards @ target)
    turn = local_axes(new_ra, new_dec)[1:] @ carried.T
    jacobian = np.hstack([turn, hours * turn])
    variances, directions = np.linalg.eigh(jacobian @ covariance @ jacobian.T)
    minor, major = np.sqrt(np.maximum(variances, 0))
    position_angle = np.degrees(np.arctan2(*directions[:, 1])) % 180
    return Prediction(to_mjd, new_ra, new_dec, float(major), float(minor), float(position_angle))
