"""FITS files to exposures."""

from broker.exposures.exposure import Exposure, Observation
from broker.exposures.fields import FieldFiles, Grouping, group_into_fields, require_series
from broker.exposures.finding import LeftOut, describe_all, find_files
from broker.exposures.frames import Description, describe, open_exposure
from broker.exposures.headers import IncompleteFileError
from broker.exposures.layout import parts_of
from broker.exposures.reference import reference_reader

__all__ = [
    "Description",
    "Exposure",
    "FieldFiles",
    "Grouping",
    "IncompleteFileError",
    "LeftOut",
    "Observation",
    "describe",
    "describe_all",
    "find_files",
    "group_into_fields",
    "open_exposure",
    "parts_of",
    "reference_reader",
    "require_series",
]
