from datetime import datetime

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st

from broker.sphere import local_axes, separation, to_ra_dec
from broker.times import day_mjd, julian_year, tai_to_utc, to_calendar, to_mjd, utc_to_tai

ras, decs = st.floats(0, 359.999), st.floats(-89.99, 89.99)


@given(ras, decs, st.floats(0, 360))
def test_a_step_along_the_local_axes_has_that_position_angle(ra, dec, angle):
    outwards, east, north = local_axes(ra, dec)
    step = np.sin(np.radians(angle)) * east + np.cos(np.radians(angle)) * north
    there = to_ra_dec(3 * (outwards + np.tan(np.radians(2)) * step))
    seen = SkyCoord(ra, dec, unit="deg").position_angle(SkyCoord(*there, unit="deg")).deg
    assert (seen - angle + 180) % 360 == pytest.approx(180, abs=1e-6)
    assert separation(ra, dec, *there) == pytest.approx(2)


@pytest.mark.parametrize("text", ["1999-12-31T23:59:59", "2016-06-01T12:00:00.25", "2025-03-14T23:31:07"])
def test_times_agree_with_astropy(text):
    time, mjd = Time(text), to_mjd(datetime.fromisoformat(text))
    assert mjd == pytest.approx(time.mjd, abs=1e-10)
    assert to_mjd(to_calendar(mjd)) == pytest.approx(mjd, abs=1e-10)
    assert day_mjd(*to_calendar(mjd).timetuple()[:3]) == mjd // 1
    assert julian_year(mjd) == pytest.approx(time.jyear, abs=1e-9)
    assert utc_to_tai(mjd) == pytest.approx(time.tai.mjd, abs=1e-10)
    assert tai_to_utc(time.tai.mjd) == pytest.approx(mjd, abs=1e-10)


def test_a_time_with_an_offset_is_not_taken_for_utc():
    assert to_mjd(datetime.fromisoformat("2025-03-14T06:00+06:00")) == day_mjd(2025, 3, 14)
