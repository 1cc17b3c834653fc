"""kappa.predict in device plans: where it fuses, and what PostgreSQL does instead."""

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from model_support import (
    FEATURES,
    STUMP_BYTES,
    _drop_models,  # noqa: F401
    import_model,
    padded_stump,
    store_rows,
    stump,
    to_onnx,
    training_rows,
)
from offload_support import (
    answer,
    assert_agree,
    assert_falls_back,
    assert_offloaded,
    assert_wholly_offloaded,
    device_plans,
    postgres_answer,
)
from support import configure, define, define_f, fails, ordinary_role, rows, value

PREDICT = f"kappa.predict('m', {FEATURES})"
MEAN = f"SELECT avg({PREDICT}) AS rough FROM samples"


@pytest.fixture(autouse=True)
def _prepare(db):
    store_rows(db, training_rows()[0], "real")
    import_model(db, "m", stump(1, 2))
    db.execute("ANALYZE samples")
    configure(db, offload="always")


def test_any_role_scores_a_cached_table_with_one_program(db):
    db.execute("VACUUM samples")
    db.execute("SELECT kappa.cache('samples')")
    assert_wholly_offloaded(db, MEAN, is_cached=True)
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON samples TO {role}; SET ROLE {role}")
        import_model(db, "own", stump(10, 20))
        own = MEAN.replace("'m'", "'own'")
        assert assert_wholly_offloaded(db, own, is_cached=True)["Compilations"] == 0
        assert value(db, own) == pytest.approx(10 * (1 + np.mean(training_rows()[0][:, 0] > 0)))


def test_a_prepared_plan_follows_the_model_and_the_role(db):
    db.execute("SET plan_cache_mode = force_generic_plan")
    db.execute(f"PREPARE mean(text) AS {MEAN.replace(chr(39) + 'm' + chr(39), '$1')}")
    before = value(db, "EXECUTE mean('m')")
    import_model(db, "m", stump(2, 4))
    assert "Fallback" not in device_plans(db, "EXECUTE mean('m')")[0]
    assert value(db, "EXECUTE mean('m')") == 2 * before
    assert value(db, "EXECUTE mean(NULL)") is None
    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON samples TO {role}; SET ROLE {role}")
        with fails("42501", 'model "m"'):
            db.execute("EXECUTE mean('m')")


def copies_sent(db, query=MEAN):
    (plan,) = device_plans(db, query)
    assert "Fallback" not in plan
    assert plan["Peak Device Memory"] > STUMP_BYTES
    return plan["Bytes To Device"] // STUMP_BYTES


def test_a_model_goes_to_the_device_once(db, connect):
    other = connect()
    configure(other, offload="always")
    mean = value(db, MEAN)
    import_model(db, "m", padded_stump(2, 4))
    assert [copies_sent(each) for each in (db, db, other)] == [1, 0, 0]
    with db.transaction(force_rollback=True):
        import_model(db, "m", padded_stump(4, 8))
        assert [copies_sent(each) for each in (db, other, db)] == [1, 0, 0]
        assert (value(db, MEAN), value(other, MEAN)) == (4 * mean, 2 * mean)
    assert (copies_sent(db), value(db, MEAN)) == (0, 2 * mean)

    # Equal models are apart, and one that two steps use goes once.
    import_model(db, "n", padded_stump(2, 4))
    second = PREDICT.replace("'m'", "'n'")
    both = f"SELECT sum({second} + {PREDICT}) FROM samples s JOIN samples t USING (id) WHERE {second} > t.c"
    both = both.replace(FEATURES, "ARRAY[s.a, t.b, s.c, t.d]")
    assert [copies_sent(db, both), copies_sent(db, both)] == [1, 0]
    assert_offloaded(db, both)

    with ordinary_role(db) as role:
        db.execute(f"GRANT SELECT ON samples TO {role}; SET ROLE {role}")
        with fails("42501", 'model "m"'):
            db.execute(MEAN)
    db.execute("SELECT kappa.drop_model('m')")
    with fails("42704"):
        other.execute(MEAN)


def test_filters_joins_and_groups(db):
    import_model(db, "net", to_onnx(MLPRegressor(hidden_layer_sizes=(9,), max_iter=2, random_state=0), "real"))
    db.execute("CREATE TABLE plans AS SELECT i AS d, i / 8.0 AS price FROM generate_series(0, 30) i; ANALYZE plans")
    net = "kappa.predict('net', ARRAY[a, b, price, p.d])"
    assert_wholly_offloaded(
        db,
        f"""SELECT kappa.predict('m', ARRAY[price - 2, p.d, 1, NULL]), max({net})
            FROM samples s JOIN plans p ON s.id % 40 = p.d AND {net} > -100
            WHERE kappa.predict('m', ARRAY[a, b, c, s.d]) = 2 GROUP BY 1""",
    )


def test_array_columns(db):
    db.execute(f"CREATE TABLE arrays AS SELECT id, {FEATURES} AS x FROM samples WHERE a + b + d IS NOT NULL")
    db.execute("INSERT INTO arrays VALUES (-1, NULL), (-2, '[0:3]={1, 2, 3, 4}')")
    query = "SELECT id, kappa.predict('m', x) FROM arrays"
    assert_offloaded(db, query)
    db.execute("INSERT INTO arrays VALUES (-3, '{NULL, 2, 3, 4}')")
    assert_falls_back(db, query)
    for wrong, words in [("{1, 2}", "takes 4 features, not 2"), ("{}", "not 0"), ("{{1, 2}, {3, 4}}", "2 dimensions")]:
        db.execute("UPDATE arrays SET x = %s WHERE id = -3", [wrong])
        with fails("22023", words, hint=True):
            db.execute(query)


def test_beside_a_cuda_call(db):
    define_f(db)
    import_model(db, "m", padded_stump(1, 2))
    query = f"SELECT sum(cuda_f({PREDICT})) FROM samples"
    assert value(db, query) == value(db, query.replace("cuda_", "sql_"))
    # An engine that runs users' code keeps no model.
    assert [copies_sent(db, query), copies_sent(db, query)] == [1, 1]
    with fails("42704", "absent"):
        db.execute(query.replace("'m'", "'absent'"))


@pytest.mark.parametrize("call", [f"kappa.predict('absent', {FEATURES})", "kappa.predict('m', ARRAY[a, b])"])
def test_an_error_needs_a_row(db, call):
    query = f"SELECT avg({call}) FROM samples"
    assert postgres_answer(db, query).error
    assert_agree(answer(db, query), postgres_answer(db, query), query)
    assert_falls_back(db, f"{query} WHERE id < 0", "model")


def test_what_stays_in_postgresql(db):
    import_model(db, "wide", to_onnx(MLPRegressor(hidden_layer_sizes=(600,), max_iter=1), "real"))
    assert_falls_back(db, MEAN.replace("'m'", "'wide'"), 'model "wide" is too wide for the device')
    import_model(db, "n", stump(3, 4))
    chosen = f"kappa.predict(CASE WHEN id = 0 THEN 'm' ELSE 'n' END, {FEATURES})"
    assert rows(db, f"SELECT {chosen} FROM samples WHERE id < 2 ORDER BY id") == [(2,), (4,)]
    assert value(db, f"SELECT kappa.predict_all('m', {FEATURES}) FROM samples WHERE id = 0") == [2]


def test_a_warp_that_works_in_teams(db):
    """Generated kernels do so only on a GPU, but a team body has a warp on any device."""
    source = """
        #include <kappa/models/network.cuh>
        #pragma kappa team(32)
        using namespace kappa::models;
        const KappaModel *model = (const KappaModel *)stored.data();
        const double features[] = {threadIdx.x / 7.0, -1.0 * threadIdx.x, 0.5, 1.0 * (threadIdx.x % 3)};
        float inputs[160], spare[160];
        double score;
        take_features(model, features, inputs);
        score_network(model, in_teams{threadIdx.x % in_teams::threads, true}, inputs, spare, &score);
        return __shfl_sync(~0U, score, lane);
    """
    define(db, "in_a_team(stored bytea, lane int4) RETURNS float8", source)
    import_model(db, "net", to_onnx(MLPRegressor(hidden_layer_sizes=(150, 67), max_iter=1, random_state=0), "real"))
    pairs = rows(
        db,
        """SELECT in_a_team(model, i), kappa.predict('net', ARRAY[i / 7::float8, -i, 0.5, i % 3])
           FROM kappa_models.net, generate_series(0, 31) i""",
    )
    assert [together for together, _ in pairs] == [alone for _, alone in pairs]
    assert len(set(pairs)) == 32
