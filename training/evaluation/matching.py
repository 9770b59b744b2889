"""Pairing a field's alerts with its true movers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from broker.alerts import Alert
from broker.arrays import Floats, Points, median_point
from broker.errors import InputError
from broker.exposures.exposure import MIN_EXPOSURES
from broker.sphere import ARCSEC, unit_vectors
from broker.tables import read_table
from training.simulation.geometry import on_plane

MATCH_ARCSEC = 0.5  # or the PSF's width, if that is more
_MATCH_SHARE_OF_TRACK = 0.03
_RATE_SHARE, _RATE_FLOOR = 0.5, 0.05  # a slow track must also have about the right rate, in arcsec/h
_COMMON_SHIFT_ARCSEC = 10.0  # is forgiven, since a header's WCS may be off as a whole
_FEWEST_FOR_SHIFT = 5


@dataclass(frozen=True, slots=True)
class Truth:
    ra: Floats
    dec: Floats
    mjd: Floats
    rate: Points  # east + i north, arcsec/h
    mag: Floats
    exposures: Floats  # in how many it lies on a detector

    @classmethod
    def read(cls, path: Path) -> "Truth":
        table = read_table(path)
        columns = [
            table.numbers(name) for name in ("ra", "dec", "mjd", "rate_ra", "rate_dec", "mag", "exposures")
        ]
        if not np.isfinite(columns).all():
            raise InputError(f"{path.name}: a truth table cannot have empty cells")
        ra, dec, mjd, east, north, mag, exposures = columns
        return cls(ra, dec, mjd, east + 1j * north, mag, exposures)


@dataclass(frozen=True, slots=True)
class Outcome:
    """A mover, found or not, or an alert that matches none. What does not apply is NaN."""

    true_mag: float = np.nan
    true_rate: float = np.nan
    findable: bool = False  # on a detector in enough exposures
    mag: float = np.nan
    rate: float = np.nan
    pulls: dict[str, tuple[float, ...]] = field(default_factory=dict)  # (measured - true) / stated error

    @property
    def is_mover(self) -> bool:
        return not np.isnan(self.true_rate)

    @property
    def is_alert(self) -> bool:
        return not np.isnan(self.rate)


def compare(alerts: Sequence[Alert], truth: Truth) -> list[Outcome]:
    """One outcome for each mover, then one for each false alert. A mover's second alert is false."""
    alert_of = match(alerts, truth)
    outcomes = []
    for mover, (mag, rate) in enumerate(zip(truth.mag.tolist(), truth.rate.tolist(), strict=True)):
        findable = bool(truth.exposures[mover] >= MIN_EXPOSURES)
        if mover in alert_of:
            alert = alerts[alert_of[mover]]
            pulls = _pulls(alert, truth, mover)
            outcomes.append(Outcome(mag, abs(rate), findable, alert.mag or np.nan, alert.rate, pulls))
        else:
            outcomes.append(Outcome(mag, abs(rate), findable))
    matched = set(alert_of.values())
    false = (alert for index, alert in enumerate(alerts) if index not in matched)
    return outcomes + [Outcome(mag=alert.mag or np.nan, rate=alert.rate) for alert in false]


def match(alerts: Sequence[Alert], truth: Truth) -> dict[int, int]:
    """By mover, the index of its alert: the nearest that stays close to it from first to last exposure."""
    if not alerts or not len(truth.ra):
        return {}
    if any(alert.ra is None for alert in alerts):
        raise InputError("alerts without sky positions cannot be compared with a truth table")
    rates = np.array([complex(alert.rate_ra, alert.rate_dec) for alert in alerts])
    half_hours = 12 * np.ptp([detection.mjd for alert in alerts for detection in alert.detections])
    floor = max(MATCH_ARCSEC, alerts[0].quality.psf_fwhm_arcsec)
    ra, dec, mjd = np.array([(alert.ra, alert.dec, alert.mjd) for alert in alerts]).T
    hours_apart = 24 * np.ptp(np.r_[mjd, truth.mjd])
    reach = (
        _COMMON_SHIFT_ARCSEC + floor + np.abs(rates) * (hours_apart + 2 * _MATCH_SHARE_OF_TRACK * half_hours)
    )
    near = cKDTree(unit_vectors(truth.ra, truth.dec)).query_ball_point(unit_vectors(ra, dec), reach * ARCSEC)
    alert, mover = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near).astype(int)

    true_rate = truth.rate[mover]
    offset = on_plane(ra[alert], dec[alert], truth.ra[mover], truth.dec[mover])
    offset -= true_rate * 24 * (mjd[alert] - truth.mjd[mover])
    rate_error = np.abs(rates[alert] - true_rate)
    tolerance = floor + 2 * _MATCH_SHARE_OF_TRACK * half_hours * np.abs(true_rate)
    alike = (rate_error * half_hours < tolerance) & (
        rate_error < _RATE_SHARE * np.abs(true_rate) + _RATE_FLOOR
    )

    def agreeing(shift: complex) -> int:
        return len(set(alert[alike & (np.abs(offset - shift) < tolerance)]))

    closest = np.flatnonzero(alike)[np.argsort(rate_error[alike] / np.abs(true_rate[alike]))[:50]]
    shift = max([0j, *offset[closest]], key=agreeing)
    if shift and agreeing(shift) >= max(_FEWEST_FOR_SHIFT, 2 * agreeing(0j)):
        offset -= median_point(offset[alike & (np.abs(offset - shift) < tolerance)])
    miss = (np.abs(offset) + rate_error * half_hours) / tolerance
    alert_of: dict[int, int] = {}
    taken = set()
    for pair in sorted(np.flatnonzero(alike & (np.abs(offset) < tolerance)), key=miss.__getitem__):
        if mover[pair] not in alert_of and alert[pair] not in taken:
            alert_of[int(mover[pair])] = int(alert[pair])
            taken.add(alert[pair])
    return alert_of


def _pulls(alert: Alert, truth: Truth, mover: int) -> dict[str, tuple[float, ...]]:
    position = complex(on_plane(np.array(alert.ra), np.array(alert.dec), truth.ra[mover], truth.dec[mover]))
    position -= truth.rate[mover] * 24 * (alert.mjd - truth.mjd[mover])
    rate = complex(alert.rate_ra, alert.rate_dec) - truth.rate[mover]
    errors = np.sqrt(np.reshape(alert.covariance, (4, 4)).diagonal())
    east, north, rate_east, rate_north = (
        np.array([position.real, position.imag, rate.real, rate.imag]) / errors
    )
    pulls: dict[str, tuple[float, ...]] = {"position": (east, north), "rate": (rate_east, rate_north)}
    if alert.flux and alert.flux_err and alert.mag:
        true_flux = alert.flux * 10 ** (0.4 * (alert.mag - truth.mag[mover]))
        pulls["flux"] = ((alert.flux - true_flux) / alert.flux_err,)
    return pulls
