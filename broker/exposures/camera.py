"""What the reader for one instrument has to say about a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from broker.exposures.cards import Cards
from broker.exposures.exposure import Observation


class FlagBits(NamedTuple):
    """What the bits of an instrument's flag image mean."""

    bad: int
    saturated: int = 0
    suspect: int = 0
    summary: int = 0  # set beside any fault; it means bad unless a suspect bit explains it


@dataclass(frozen=True, slots=True)
class Camera:
    observation: Observation
    flag_bits: FlagBits
    calibrated: bool  # by an archive, so that it has no overscan and master frames do not apply
    gain: Callable[[Cards], float | None]  # of a detector, by its header
    zero_point: Callable[[Cards], float | None]
    chip: Callable[[str], str] = str  # of a detector, by its name


def bits(*positions: int) -> int:
    return sum(1 << position for position in positions)
