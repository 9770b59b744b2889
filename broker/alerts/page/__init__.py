"""One self-contained page on which a person inspects alerts and marks them real or false.

Python only packs numbers and pixels; the scripts beside this file draw them. Each alert's details are parsed
when it is opened, so the page loads quickly however many there are.
"""

import base64
import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import BinaryIO

import numpy as np

from broker.alerts.alert import Alert, AlertDetection
from broker.alerts.columns import TRACKLET_COLUMNS, tracklet_row
from broker.detection.tracklet import STAMP_SIZE
from broker.magnitudes import to_magnitude

_SCRIPTS = ("draw.js", "stamps.js", "detail.js", "map.js", "table.js", "marks.js", "main.js")

_PIXEL_BUDGET = 16_000_000  # stamps are cropped to share it, which keeps a page near 25 MB
_SMALLEST_STAMP = 25

# A pixel is one byte: its high bit is the mask, and the rest is ZERO + GAIN * asinh(value / sky noise).
# That spans -5 to 30,000 sigma in steps of a tenth of the noise, or of the value. 0 is off the detector.
_GAIN = 9.5
_ZERO = 23


def write_page(alerts: Sequence[Alert], file: BinaryIO, marks: Mapping[str, bool] | None = None) -> None:
    """``marks`` are those to begin with; True is real."""
    side = _stamp_side(alerts)
    marked = {a.alert_id: marks[a.alert_id] for a in alerts if a.alert_id in marks} if marks else {}
    summary = {
        "columns": [column.name for column in TRACKLET_COLUMNS] + ["x", "y"],
        "rows": [[*tracklet_row(a), round(a.detections[0].x), round(a.detections[0].y)] for a in alerts],
        "marks": marked,
        "pageId": hashlib.blake2b(
            repr(([a.alert_id for a in alerts], marked)).encode(), digest_size=8
        ).hexdigest(),
        "pixels": {"side": side, "gain": _GAIN, "zero": _ZERO},
    }
    head, tail = _asset("page.html").replace(b"/* style */", _asset("page.css")).split(b"<!-- data -->")
    file.writelines([head, _data_block("summary", _json(summary))])
    for index, alert in enumerate(alerts):
        file.write(_data_block(f"details-{index}", _json(_details(alert))))
        file.write(_data_block(f"pixels-{index}", _pixels(alert.detections, side)))
    file.write(tail.replace(b"/* script */", b"".join(map(_asset, _SCRIPTS))))


def _stamp_side(alerts: Sequence[Alert]) -> int:
    stamps = sum(d.cutout_science is not None for alert in alerts for d in alert.detections)
    return min(max(math.isqrt(_PIXEL_BUDGET // max(stamps, 1)), _SMALLEST_STAMP) | 1, STAMP_SIZE)


def _details(alert: Alert) -> dict[str, object]:
    return {
        "classes": alert.class_probabilities,
        "unfamiliar": alert.unfamiliar,
        "colours": [(band.band, band.colour, band.colour_err) for band in alert.other_bands],
        "taxonomy": alert.taxonomy and dataclasses.asdict(alert.taxonomy),
        "known": alert.known_object and dataclasses.asdict(alert.known_object),
        "remarks": alert.quality.remarks,
        "detections": [
            {
                "file": d.file,
                "detector": d.detector,
                "x": round(d.x, 2),
                "y": round(d.y, 2),
                "inPixel": (round(d.x - round(d.x), 2), round(d.y - round(d.y), 2)),
                "hours": round((d.mjd - alert.mjd) * 24, 6),
                "seconds": d.exposure_time,
                "mag": to_magnitude(d.flux, d.flux_err)[0],
                "snr": round(d.snr, 1),
                "residual": (round(d.residual_east, 4), round(d.residual_north, 4)),
                "error": (round(d.ra_err * 3600, 4), round(d.dec_err * 3600, 4)),
                "fwhm": round(d.psf_fwhm, 2),
                "toSky": [round(step, 6) for step in d.pixel_to_sky],
                "hasStamp": d.cutout_science is not None,
            }
            for d in alert.detections
        ],
    }


def _pixels(detections: Sequence[AlertDetection], side: int) -> bytes:
    """The centres of an alert's stamps, one after another, in base 64."""
    stamps = [stamp for detection in detections if (stamp := detection.stamp)]
    centre = np.s_[(STAMP_SIZE - side) // 2 : (STAMP_SIZE + side) // 2]
    levels = np.array([stamp.image[centre, centre] / np.float32(stamp.noise or 1) for stamp in stamps])
    levels = np.clip(np.arcsinh(levels) * _GAIN + (_ZERO + 0.5), 1, 127)
    masks = np.array([stamp.mask[centre, centre] for stamp in stamps], np.uint8)
    return base64.b64encode((np.fmax(levels, 0).astype(np.uint8) | masks << 7).tobytes())


def _json(value: object) -> bytes:
    """With no ``<``, no text can end its script element. ``readJson`` takes care of NaN."""
    return json.dumps(value, separators=(",", ":"), default=float).replace("<", "\\u003c").encode()


def _data_block(name: str, content: bytes) -> bytes:
    return b'<script type="text/plain" id="%s">%s</script>\n' % (name.encode(), content)


def _asset(name: str) -> bytes:
    return files(__name__).joinpath(name).read_bytes()
