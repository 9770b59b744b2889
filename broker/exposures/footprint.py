"""Roughly where on the sky a frame lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import erfa
import numpy as np

from broker.exposures.exposure import ToSky
from broker.sphere import separation, to_ra_dec, unit_vectors


@dataclass(frozen=True, slots=True)
class Footprint:
    """The circle that holds a frame's corners, in degrees."""

    ra: float
    dec: float
    radius: float

    @classmethod
    def around(cls, detectors: Sequence[tuple[ToSky, tuple[int, int]]]) -> "Footprint":
        """Of detectors, each given by its WCS and shape."""
        corners = [
            to_sky(np.array([0.0, columns, 0, columns]) - 0.5, np.array([0.0, 0, rows, rows]) - 0.5)
            for to_sky, (rows, columns) in detectors
        ]
        vectors = unit_vectors(*np.concatenate(corners, axis=1))
        centre = vectors.mean(axis=0)
        ra, dec = to_ra_dec(centre)
        return cls(float(ra), float(dec), float(np.degrees(erfa.sepp(vectors, centre).max())))

    def widened(self, degrees: float) -> "Footprint":
        return replace(self, radius=self.radius + degrees)

    def separation(self, other: "Footprint") -> float:
        return separation(self.ra, self.dec, other.ra, other.dec)
