"""AB magnitudes and fluxes in nanojansky."""

import math

NANOJANSKY_ZERO_POINT = 31.4


def to_magnitude(flux_njy: float | None, error_njy: float | None) -> tuple[float, float] | tuple[None, None]:
    """A magnitude and its error, where there is a positive flux."""
    if flux_njy is None or error_njy is None or flux_njy <= 0:
        return None, None
    return NANOJANSKY_ZERO_POINT - 2.5 * math.log10(flux_njy), 2.5 / math.log(10) * error_njy / flux_njy
