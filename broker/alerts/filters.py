"""Choosing alerts."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from broker.alerts.alert import Alert
from broker.classification import STAMP_CLASSES, TAXA
from broker.errors import SettingsError
from broker.sphere import separation

CLASSES = (*STAMP_CLASSES, *TAXA)


@dataclass(frozen=True, slots=True, kw_only=True)
class AlertFilter:
    """Passes the alerts that meet every condition given. Limits are inclusive, and a null meets none."""

    min_rate: float | None = None  # arcsec/h
    max_rate: float | None = None
    min_mag: float | None = None
    max_mag: float | None = None
    min_reliability: float | None = None
    classes: Collection[str] = ()  # stamp classes and taxa; any one will do
    cone: tuple[float, float, float] | None = None  # RA, Dec and radius, in degrees
    known: bool | None = None  # False passes the alerts that were checked and fit no orbit

    def __post_init__(self) -> None:
        for name, low, high in (("rate", self.min_rate, self.max_rate), ("mag", self.min_mag, self.max_mag)):
            if not (-math.inf if low is None else low) <= (math.inf if high is None else high):
                raise SettingsError(f"no {name} lies between {low} and {high}")
        if self.min_reliability is not None and not 0 <= self.min_reliability <= 1:
            raise SettingsError(f"reliability runs from 0 to 1, so {self.min_reliability} cannot be a limit")
        if isinstance(self.classes, str):
            object.__setattr__(self, "classes", (self.classes,))
        if unknown := [name for name in self.classes if name not in CLASSES]:
            raise SettingsError(f"unknown class {unknown[0]!r}; choose from {', '.join(CLASSES)}")
        if self.cone and not (
            0 <= self.cone[0] <= 360 and abs(self.cone[1]) <= 90 and 0 < self.cone[2] <= 180
        ):
            raise SettingsError("a cone is RA (0 to 360), Dec (-90 to 90) and radius (to 180), in degrees")

    def passes(self, alert: Alert) -> bool:
        taxon = alert.taxonomy.taxon if alert.taxonomy else None
        return (
            _within(alert.rate, self.min_rate, self.max_rate)
            and _within(alert.mag, self.min_mag, self.max_mag)
            and _within(alert.reliability, self.min_reliability, None)
            and (not self.classes or alert.stamp_class in self.classes or taxon in self.classes)
            and (self.known is None or alert.known_status == ("known" if self.known else "new"))
            and self._in_cone(alert)
        )

    def _in_cone(self, alert: Alert) -> bool:
        if self.cone is None:
            return True
        ra, dec, radius = self.cone
        return (
            alert.ra is not None
            and alert.dec is not None
            and separation(ra, dec, alert.ra, alert.dec) <= radius
        )


def _within(value: float | None, low: float | None, high: float | None) -> bool:
    if value is None:
        return low is None and high is None
    return (low is None or value >= low) and (high is None or value <= high)
