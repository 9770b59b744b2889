"""Names for the kinds of array that are passed around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Image = Singles  # indexed [y, x]
Indices = NDArray[np.intp]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Records = NDArray[np.void]
Points = NDArray[np.complex128]  # a position or a velocity in a plane, as u + iv

TINY = 1e-30  # keeps a division finite where there are no data


def median_point(points: Points) -> complex:
    """The median of each coordinate."""
    return complex(np.median(points.real), np.median(points.imag))
