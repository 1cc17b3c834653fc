"""What values do in a body: subscripts, NULL, narrowing, infinite dates and text comparisons."""

import pytest

from support import configure, define, fails, line_of, rows, value
from test_helpers import kernels_name_lines

SUBSCRIPTS = """
    #pragma kappa {body}
    if (kind == 0) return a[i];
    if (kind == 1) return a[(int)i];
    if (kind == 2) return a(1, i);
    if (kind == 3) return t[i];
    if (kind == 4) return kappa::new_array<int>(4)[i];
    return a.data()[i];
"""


@pytest.mark.parametrize("body", ["row", "team(32)"])
def test_subscripts_are_checked(db, device, body):
    source = SUBSCRIPTS.format(body=body)
    define(db, "at(kind int4, i int8, a int4[], t text) RETURNS int4", source)
    query = (
        "SELECT at({}, i, a, 'abcd') FROM (VALUES ({}, '{{{{1,2}},{{3,4}}}}'::int4[]), (0, '{{{{5}},{{6}}}}')) v(i, a)"
    )
    for kind, (last, expected) in enumerate([(3, 4), (3, 4), (1, 4), (3, ord("d")), (3, 0)]):
        assert rows(db, query.format(kind, last))[0] == (expected,)
        for index in [-1, last + 1]:
            line = line_of(source, f"kind == {kind}") if kernels_name_lines(device) else None
            with fails("38000", f"index {index} is out of bounds for a size of {last + 1}", "start at 0", line=line):
                db.execute(query.format(kind, index))
    with fails("38000", f"index {2**32} is out of bounds"):
        db.execute(query.format(0, 2**32))
    with fails("38000", "more than two dimensions"):
        db.execute("SELECT at(2, 0, '{{{1}},{{2}}}', '')")
    assert rows(db, query.format(5, 4))[0] == (5,), "a raw pointer reaches the next row"
    configure(db, debug="on")
    assert value(db, "SELECT at(0, 1, '{7,8}', '')") == 8


def test_columns_and_views_are_checked(db):
    source = """
        #pragma kappa input t(x int4)
        __global__ void read(kappa::column<int> x, int i, int *out) { *out = x[i]; }
        #pragma kappa host
        kappa::buffer<int> out(1);
        auto view = t.x.host();
        if (kind == 0) read<<<1, 1>>>(t.x, i, out);
        if (kind == 1) out.fill(view[i]);
        if (kind == 2) out.fill(2 + view.is_null(i));
        int seen = 0;
        #pragma omp parallel num_threads(2) reduction(max : seen)
        if (kind == 3) seen = view[i];
        emit(out.get(0) + seen);
    """
    define(db, "at(t kappa.input, kind int4, i int4) RETURNS TABLE (x int4)", source)
    query = "SELECT * FROM at(kappa.query('SELECT 2 AS x FROM generate_series(1, 2)'), {}, {})"
    for kind in range(4):
        assert value(db, query.format(kind, 1)) == 2
        with fails("38000", "index 2 is out of bounds for a size of 2"):
            db.execute(query.format(kind, 2))
