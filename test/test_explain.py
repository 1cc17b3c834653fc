"""What EXPLAIN, kappa.devices and the settings tell the user."""

import pytest

from support import analyzed, column, configure, create_points, define, define_f, fails, rows, use_workers, value

SCAN = "SELECT cuda_f(x) FROM points"
FLOW = "SELECT * FROM copied(kappa.table('points', 'cat'))"
TIMES = ["Compile Time", "Scan Time", "Copy Time", "Kernel Time", "Wait Time"]


@pytest.fixture
def queries(db):
    define_f(db)
    source = """
        #pragma kappa input t(x float8)
        #pragma kappa host per_chunk
        emit_columns(t.rows, t.x);
    """
    define(db, "copied(t kappa.input) RETURNS TABLE (same float8)", source)
    create_points(db, 8000)
    configure(db, chunk_rows=1000, streams=2)
    use_workers(db, 0)


@pytest.mark.usefixtures("queries")
@pytest.mark.parametrize(("query", "provider"), [(SCAN, "KappaScan"), (FLOW, "KappaFlow")])
def test_counters(db, device, query, provider):
    db.execute(query)
    node = analyzed(db, query, provider)
    assert node["Device"].startswith(device)
    assert (node["Actual Rows"], node["Chunks"], node["Streams"], node["Compilations"]) == (8000, 8, 2, 0)
    assert node.get("Categories") == (4 if provider == "KappaFlow" else None)
    for direction in ["Bytes To Device", "Bytes From Device"]:
        assert 8000 * 8 <= node[direction] < 8000 * 24
    assert all(node[name] >= 0 for name in TIMES)
    assert node["Scan Time"] > 0


@pytest.mark.usefixtures("queries")
@pytest.mark.parametrize("form", ["TEXT", "JSON", "YAML", "XML"])
def test_every_format(db, form):
    for query, words in [(SCAN, ["KappaScan"]), (FLOW, ["KappaFlow", "Categories"])]:
        text = str(column(db, f"EXPLAIN (ANALYZE, VERBOSE, BUFFERS, FORMAT {form}) {query}")).lower()
        for word in [*words, "Device", "Chunks", "Streams", "Compile", "Copy", "Kernel", "Wait"]:
            assert word.lower() in text
        assert words[0] in str(column(db, f"EXPLAIN (FORMAT {form}) {query}"))


@pytest.mark.usefixtures("queries")
def test_timing_off_prints_no_times(db):
    text = "\n".join(column(db, f"EXPLAIN (ANALYZE, TIMING OFF, SUMMARY OFF) {SCAN}"))
    assert "Chunks" in text
    assert "Time" not in text


def test_devices(db, device):
    define_f(db)
    db.execute("SELECT cuda_f(1)")
    devices = rows(
        db, "SELECT device, name, memory, engines, busy, waiting FROM kappa.devices WHERE kind = %s", [device]
    )
    assert devices[0][0] == ("cpu" if device == "cpu" else "0")
    assert all(name and memory > 0 and waiting == 0 for _, name, memory, _, _, waiting in devices)
    assert sum(engines for _, _, _, engines, _, _ in devices) >= 1
    assert value(db, "SELECT count(*) FROM kappa.devices WHERE device = 'cpu'") == 1


def test_defaults(db):
    defaults = dict(rows(db, "SELECT substr(name, 7), boot_val FROM pg_settings WHERE name LIKE 'kappa.%'"))
    expected = {"device": "auto", "chunk_rows": "65536", "streams": "4", "enable_batching": "on", "debug": "off"}
    assert defaults.items() >= {**expected, "max_engines": "4"}.items()
    assert defaults.keys() >= {"queue_timeout", "pinned_memory", "device_memory_limit", "compile_cache_size"}


@pytest.mark.parametrize(
    ("name", "setting", "sqlstate"),
    [
        ("chunk_rows", 0, "22023"),
        ("streams", 0, "22023"),
        ("device", "abacus", "22023"),
        ("max_engines", 2, "55P02"),
        ("pinned_memory", "128MB", "55P02"),
    ],
)
def test_bad_settings(db, name, setting, sqlstate):
    with fails(sqlstate, name):
        configure(db, **{name: setting})
