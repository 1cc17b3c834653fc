"""A frame is followed or refused, never ignored."""

import pytest

from support import column, configure, define_f, fails, rows
from window_support import assert_on_device, define_change

SERIES = "FROM generate_series(1, 5) x WINDOW w AS (ORDER BY x {})"
PARTIAL_FRAMES = [
    "ROWS 2 PRECEDING",
    "RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "GROUPS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW",
    "RANGE UNBOUNDED PRECEDING EXCLUDE TIES",
]
RUNNING = "ROWS UNBOUNDED PRECEDING"
WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


@pytest.mark.parametrize("batching", ["on", "off"])
def test_ready_made_windows_take_only_the_running_frame(db, batching):
    configure(db, enable_batching=batching)
    for call in ("ema(x, 0.5)", "drawdown(x)", "kalman(x, 1, 1)", "rolling_zscore(x, 3)"):
        for frame in (*PARTIAL_FRAMES, WHOLE):
            with fails("42P20", call.split("(")[0], "frame", hint=True):
                db.execute(f"SELECT kappa.{call} OVER w {SERIES.format(frame)}")
    for frame in ("", RUNNING, "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"):
        assert column(db, f"SELECT kappa.ema(x, 0.5) OVER w {SERIES.format(frame)}") == [1, 1.5, 2.25, 3.125, 4.0625]


@pytest.mark.parametrize("batching", ["on", "off"])
def test_users_windows_take_only_the_whole_partition(db, batching):
    define_change(db, "team")
    configure(db, enable_batching=batching)
    for frame in (*PARTIAL_FRAMES, RUNNING):
        with fails("42P20", "team_change", "frame", hint=True):
            db.execute(f"SELECT (SELECT max(c) FROM (SELECT team_change(x, 1) OVER w AS c {SERIES.format(frame)}) s)")
    query = f"SELECT team_change(x, 1) OVER w, sum(x) OVER (ORDER BY x ROWS 1 PRECEDING) {SERIES.format(WHOLE)}"
    assert rows(db, query) == [(None, 1), (1, 3), (1, 5), (1, 7), (1, 9)]


@pytest.mark.parametrize(
    ("numbers", "frame"),
    [
        ("1e308, 1e308, 1, 2", "2 FOLLOWING AND UNBOUNDED FOLLOWING"),
        ("1, 2, 1e308, 1e308", "UNBOUNDED PRECEDING AND 1 PRECEDING"),
        ("1, 2, 1e308, 1e308", "3 PRECEDING AND 2 PRECEDING"),
    ],
)
def test_a_row_in_no_frame_raises_no_error(db, numbers, frame):
    define_f(db)
    series = f"unnest('{{{numbers}}}'::float8[]) WITH ORDINALITY s(x, i)"
    assert_on_device(db, f"SELECT cuda_f(i), sum(x) OVER (ORDER BY i ROWS BETWEEN {frame}) FROM {series}")
