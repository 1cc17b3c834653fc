"""Output that is large, uneven or piles up: it comes whole, in bounded memory, and holds up no other run."""

import pytest

from support import analyzed, assert_same, collect_notices, configure, define, define_f, fails, rows, value
from window_support import WINDOW


def test_one_row_that_emits_much_does_not_leave_each_later_row_a_launch(db):
    source = """
        #pragma kappa input t(id int4)
        #pragma kappa row
        emit(kappa::new_bytes(t.id == 1 ? 80000000 : 1));"""
    define(db, "blobs(t kappa.input) RETURNS TABLE (blob bytea)", source)
    db.execute("SET statement_timeout = '30s'")  # 60,000 launches with 80 MB of room each would take many minutes
    ids = "kappa.query('SELECT generate_series(1, 60000) AS id')"
    assert rows(db, f"SELECT count(*), sum(length(blob)) FROM blobs({ids})") == [(60000, 80059999)]


def test_later_batches_earn_output_after_a_second_pass(db):
    source = """
        #pragma kappa input t(id int4)
        __device__ int passes;
        #pragma kappa host per_chunk
        kappa::symbol(passes).fill(pass);  // one flow at a time, so the sorted rows run in batches
        if (pass == 1) emit_columns(t.rows, t.id);
        else if (last_chunk) kappa::again();"""
    define(db, "second_pass(t kappa.input) RETURNS TABLE (id int4)", source)
    db.execute("CREATE TABLE ids AS SELECT i AS id, (i % 100)::numeric AS cat FROM generate_series(1, 200000) i")
    configure(db, device_memory_limit="2MB", emit_limit="16kB")
    query = "SELECT id FROM second_pass(kappa.table('ids', 'cat', 'id'))"
    assert analyzed(db, query, "KappaFlow")["Sort"].startswith("PostgreSQL")
    assert_same(db, query, "SELECT id FROM ids")


@pytest.mark.gpu_only  # the CPU device's memory is not told apart from the engine's own
def test_a_window_passes_more_text_than_the_engine_may_hold(db):
    source = "#pragma kappa team\nfor (int64_t i = threadIdx.x; i < rows; i += blockDim.x) result[i] = x[i] + i;"
    define(db, "shifted(x int4) RETURNS int8", source, WINDOW)
    db.execute(
        "CREATE TABLE notes AS SELECT i AS id, repeat(md5(i::text), 3000) AS note FROM generate_series(1, 3500) i"
    )
    configure(db, host_memory_limit="256MB")
    query = "SELECT md5(note), n FROM (SELECT note, {} AS n FROM notes WINDOW w AS (ORDER BY id DESC) OFFSET 0) t"
    assert analyzed(db, query.format("shifted(id) OVER w"), "KappaPlan")["Sort"] == "device"
    assert_same(db, query.format("shifted(id) OVER w"), query.format("id + row_number() OVER w - 1"))


def test_an_aggregate_in_the_input_ends_while_output_piles_up(db):
    define_f(db)
    source = """
        #pragma kappa input t(x float8)
        #pragma kappa host per_chunk
        static char wide[1 << 20];
        memset(wide, 'x', sizeof(wide) - 1);
        for (int i = 0; first_chunk && i < 30; i++) emit(wide);"""
    define(db, "flood(t kappa.input) RETURNS TABLE (words text)", source)
    configure(db, chunk_rows=10, streams=16)
    db.execute("SET statement_timeout = '30s'")
    sums = (
        "SELECT i % 16 AS k, (SELECT sum(cuda_f(j)) FROM generate_series(i, i) j) AS x FROM generate_series(1, 900) i"
    )
    assert value(db, f"SELECT count(*) FROM flood(kappa.query('{sums}', 'k'))") == 480


def test_the_end_of_one_host_function_keeps_what_another_has_printed(db):
    source = """
        #pragma kappa input t(x int4)
        #pragma kappa host per_chunk
        printf("chunk %d\\n", (int)chunk_offset);
        for (volatile int i = 0; i < 100000000; i = i + 1) {}"""
    define(db, "chatty(t kappa.input) RETURNS TABLE (n int4)", source)
    define(db, "same(x int4) RETURNS int4", "#pragma kappa host\nresult.copy_from(x);")
    db.execute(
        "CREATE FUNCTION apart(x int4) RETURNS int4 LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT same(x)); END $$"
    )
    configure(db, chunk_rows=100)
    notices = collect_notices(db)
    db.execute("SELECT * FROM chatty(kappa.query('SELECT apart(i) AS x FROM generate_series(1, 500) i'))")
    assert notices == [f"chunk {i}" for i in range(0, 500, 100)]


def test_an_error_in_one_partition_stops_the_bodies_of_the_others(db):
    source = """
        #ifndef __CUDACC_RTC__
        #include <unistd.h>
        #endif
        #pragma kappa host
        if (x.get(0) == 0) {
          usleep(200000);
          kappa::raise("the first partition fails");
        }
        for (int i = 0; i < 50000; i++) usleep(1000), x.get(0);"""
    define(db, "uneven(x int4) RETURNS int4", source, WINDOW)
    db.execute("SET statement_timeout = '30s'")
    with fails("P0001", "the first partition fails"):
        db.execute("SELECT uneven(i) OVER (PARTITION BY i) FROM generate_series(0, 3) i")


@pytest.mark.parametrize("body", ["row\nreturn missing(x);", "host\nmissing(1);"])
def test_a_function_that_is_only_declared_is_the_sources_fault(db, body):
    qualifier = "__device__" if body.startswith("row") else ""
    with fails("42601", "missing", hint=True):
        define(db, "f(x int4) RETURNS int4", f"{qualifier} int missing(int x);\n#pragma kappa {body}")
