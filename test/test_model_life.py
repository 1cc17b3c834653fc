"""A model as data: its owner and privileges, transactions, dumps and standbys, and files that are refused."""

import gzip
import json
import pickle
import random

import psycopg
import pytest
from sklearn import linear_model, neighbors, preprocessing
from sklearn.pipeline import make_pipeline

from manual import examples, run_sql
from model_support import (
    _drop_models,  # noqa: F401
    import_model,
    stump,
    to_onnx,
    train_lightgbm,
    train_xgboost,
)
from support import fails, ordinary_role, rows, use_workers, value, wait_until

ONE = "SELECT kappa.predict('m', '{1, 0, 0, 0}')"


def test_import_replace_list_and_drop(db):
    import_model(db, "m", stump(1, 2))
    with fails("42710", 'model "m" already exists', "replace => true"):
        import_model(db, "m", stump(3, 4), replace=False)
    with fails("22P03"):
        import_model(db, "m", stump(3, 4)[:-20])
    assert value(db, ONE) == 2
    db.execute(f"SELECT kappa.import_model('m', '\\x{stump(3, 4).encode().hex()}', replace => true)")
    assert value(db, ONE) == 4
    assert value(db, "SELECT file FROM kappa_models.m") == stump(3, 4).encode()
    assert rows(db, "SELECT name, owner, format, features, outputs, size > 0 FROM kappa.models") == [
        ("m", "postgres", "LightGBM", 4, 1, True)
    ]
    db.execute("SELECT kappa.drop_model('m'); SELECT kappa.drop_model('m', if_exists => true)")
    for statement in (ONE, "SELECT kappa.drop_model('m')"):
        with fails("42704", 'model "m" does not exist', hint=True):
            db.execute(statement)


def test_names(db):
    names = ["Churn", "churn", 'a.b"; DROP TABLE x; --', "é" * 31 + "x"]
    for number, name in enumerate(names * 2):
        import_model(db, name, stump(0, number))
    query = "SELECT kappa.predict(name, '{1, 0, 0, 0}') FROM unnest(%s::text[]) name"
    assert rows(db, query, [names]) == [(4,), (5,), (6,), (7,)]
    with fails("42704"):
        rows(db, query, [[names[-1] + "y"]])
    for name in ("", names[-1] + "y"):
        with fails("42602", "1 to 63 bytes"):
            import_model(db, name, stump(1, 2))
    with fails("22004", "argument 2"):
        db.execute("SELECT kappa.import_model('m', NULL)")
    for name in names:
        db.execute("SELECT kappa.drop_model(%s)", [name])
    assert rows(db, "TABLE kappa.models") == []


def test_owners_and_privileges(db):
    import_model(db, "m", stump(1, 2))
    with ordinary_role(db) as role:
        db.execute(f"SET ROLE {role}")
        with fails("42501", 'permission denied for model "m"', "GRANT SELECT ON kappa_models.m"):
            db.execute(ONE)
        assert rows(db, "SELECT name, features FROM kappa.models") == [("m", None)]
        db.execute(f"RESET ROLE; GRANT ALL ON kappa_models.m TO {role}; SET ROLE {role}")
        assert value(db, ONE) == 2
        with fails("42501", "must be owner"):
            import_model(db, "m", stump(3, 4))
        with fails("42501", "must be owner"):
            db.execute("SELECT kappa.drop_model('m')")
        with fails("42501"):
            db.execute("CREATE TABLE kappa_models.other ()")
        db.execute(f"RESET ROLE; ALTER TABLE kappa_models.m ENABLE ROW LEVEL SECURITY; SET ROLE {role}")
        with fails("42501"):
            db.execute(ONE)

        import_model(db, "own", stump(5, 6))
        assert value(db, "SELECT owner = current_user FROM kappa.models WHERE name = 'own'")
        db.execute("""
            CREATE TABLE seen (role name);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS 'BEGIN INSERT INTO seen VALUES (current_user); RETURN NEW; END';
            CREATE TRIGGER note BEFORE INSERT ON kappa_models.own FOR EACH ROW EXECUTE FUNCTION note();
            RESET ROLE""")
        import_model(db, "own", stump(7, 8))
        assert rows(db, "TABLE seen") == [(role.strip('"'),)]
    assert rows(db, "SELECT name FROM kappa.models") == [("m",)]


def test_transactions(connect):
    db, other = connect(), connect()
    db.execute("BEGIN")
    import_model(db, "m", stump(1, 2))
    assert value(db, ONE) == 2
    with fails("42704"):
        other.execute(ONE)
    db.execute("COMMIT")

    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert value(other, ONE) == 2
    db.execute("BEGIN")
    import_model(db, "m", stump(3, 4))
    assert (value(db, ONE), value(other, ONE)) == (4, 2)
    db.execute("COMMIT")
    assert value(other, ONE) == 2
    other.execute("COMMIT")
    assert value(other, ONE) == 4

    db.execute("BEGIN; SELECT kappa.drop_model('m'); ROLLBACK")
    db.execute(f"""
        DO $$ BEGIN
            ASSERT ({ONE}) = 4;
            BEGIN
                PERFORM kappa.import_model('m', '{stump(5, 6)}', true);
                ASSERT ({ONE}) = 6;
                RAISE division_by_zero;
            EXCEPTION WHEN division_by_zero THEN
                ASSERT ({ONE}) = 4;
            END;
        END $$""")
    other.execute("SET default_transaction_read_only = on")
    with fails("25006"):
        import_model(other, "n", stump(1, 2))


def test_parallel_workers(db):
    import_model(db, "m", stump(1, 2))
    db.execute("CREATE TABLE t AS SELECT i FROM generate_series(-999, 1000) i")
    use_workers(db, 2, "t")
    db.execute("SET parallel_leader_participation = off")
    query = "SELECT sum(kappa.predict('m', ARRAY[i, 0, 0, 0])) FROM t"
    assert "Workers Launched: 2" in str(rows(db, f"EXPLAIN ANALYZE {query}"))
    assert value(db, query) == 3000


def test_dump_restore_and_standby(new_cluster):
    primary = new_cluster({"kappa.cross_compile": ""})
    db = primary.create_extension()
    db.execute("CREATE ROLE author; CREATE ROLE reader; SET ROLE author")
    import_model(db, "m", stump(1, 2))
    db.execute("GRANT SELECT ON kappa_models.m TO reader; RESET ROLE")
    with fails("2BP01"):
        db.execute("DROP ROLE author")
    with fails("2BP01", "kappa_models.m"):
        db.execute("DROP EXTENSION kappa")

    db.execute("CREATE DATABASE restored")
    assert primary.psql(primary.run("pg_dump", "postgres").stdout, "restored").returncode == 0
    with primary.connect("restored") as restored:
        restored.execute("SET ROLE reader")
        assert (value(restored, ONE), value(restored, "SELECT owner FROM kappa.models")) == (2, "author")

    standby = primary.make_standby()
    try:
        standby.start()
        with standby.connect() as follower:
            assert value(follower, ONE) == 2
            import_model(db, "m", stump(3, 4))
            wait_until(lambda: value(follower, ONE) == 4)
    finally:
        standby.remove()


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM kappa_models.m",
        "INSERT INTO kappa_models.m TABLE kappa_models.m",
        "UPDATE kappa_models.m SET model = NULL",
        "UPDATE kappa_models.m SET model = substr(model, 1, length(model) - 40)",
        "ALTER TABLE kappa_models.m ALTER model TYPE int4 USING 1",
    ],
)
def test_table_changed_by_hand(db, change):
    import_model(db, "m", stump(1, 2))
    assert value(db, ONE) == 2
    db.execute(change)
    with fails("55000", "holds no model", hint=True):
        db.execute(ONE)
    assert value(db, "SELECT name FROM kappa.models") == "m"


def test_files_that_are_no_model(db):
    booster = train_xgboost()
    for file, words in [
        ("", "empty"),
        ("churn.json", "a file's name"),
        (pickle.dumps(booster), "pickle"),
        (gzip.compress(booster.save_raw("json")), "gzip"),
        (stump(1, 2).encode("utf-16"), "UTF-16"),
        (f"[{','.join(booster.get_dump(dump_format='json'))}]", "dump_model"),
        (json.dumps(train_lightgbm().dump_model()), "LightGBM's dump_model"),
        ('{"a": 1}', "not from XGBoost"),
    ]:
        with fails("22023", words, hint=True):
            import_model(db, "m", file)


def test_what_is_not_supported(db):
    for file, words in [
        (to_onnx(neighbors.KNeighborsRegressor(), "real"), 'the operator "Scan"'),
        (to_onnx(make_pipeline(preprocessing.Normalizer(), linear_model.Ridge()), "real"), 'operator "Normalizer"'),
        (to_onnx(preprocessing.StandardScaler(), "real"), "no trees and no layer"),
        (train_lightgbm(linear_tree=True).model_to_string(), "linear_tree"),
        (train_lightgbm("share", objective="cross_entropy_lambda").model_to_string(), "cross_entropy_lambda"),
        (train_xgboost("pair", multi_strategy="multi_output_tree").save_raw("ubj"), "multi_output_tree"),
    ]:
        with fails("0A000", words, hint=True):
            import_model(db, "m", file)


def test_limits(db):
    import_model(db, "m", stump(1, 2, features=4096))
    assert value(db, "SELECT kappa.predict('m', array_fill(1, '{4096}'))") == 2
    with fails("54000", "more than 4096 features"):
        import_model(db, "m", stump(1, 2, features=4097))
    with fails("54000", "128 MB"):
        db.execute("SELECT kappa.import_model('n', repeat(repeat(' ', 1024), 128 * 1024 + 1))")


@pytest.mark.parametrize(("start", "number"), [('{"a": [', "1.5,"), ("tree\nnum_tree_per_iteration=", "1.5 ")])
def test_an_import_can_be_cancelled(db, start, number):
    """Reading the file to its end takes many times the timeout, and then raises another error."""
    file = "%s || repeat(repeat(%s, 1000), 4000) || e'\\nend of trees\\n'"
    db.execute(f"CREATE TABLE files AS SELECT {file} AS file", [start, number])
    with fails("57014", "statement timeout"):
        db.execute("SET LOCAL statement_timeout = '20ms'; SELECT kappa.import_model('m', file) FROM files")
    import_model(db, "m", stump(1, 2))
    assert value(db, ONE) == 2


def test_damaged_files(db):
    for file, words in [
        (stump(1, 2).replace("left_child=-1", "left_child=0"), "lead to the same node"),
        (stump(1, 2).replace("left_child=-1", "left_child=-3"), "child cannot be -3"),
        (stump(1, 2).replace("split_feature=0", "split_feature=4"), "feature cannot be 4"),
        (stump(1, 2).replace("threshold=0", "threshold=nan"), "NaN"),
        (stump(1, 2).replace("leaf_value=1 ", "leaf_value="), '"leaf_value" has the wrong length'),
        ('{"learner": {}}', '"gradient_booster" is missing'),
        (b"{i\x01a" + b"[" * 100_000, "nested too deeply"),
        (b"{i\x01a[$Z#L\x0f\xff\xff\xff\xff\xff\xff\xff", "too many values"),
    ]:
        with fails("22P03", words, hint=True):
            import_model(db, "m", file)

    booster = train_xgboost(rounds=1, max_depth=2)
    files = [booster.save_raw("json"), booster.save_raw("ubj"), stump(1, 2).encode()]
    chance = random.Random(1)
    for file in [*files, to_onnx(linear_model.LogisticRegression(), "three")]:
        with fails("22P03", "is damaged: it ends"):
            import_model(db, "m", file[: len(file) // 2])
        for _ in range(30):
            changed = bytearray(file)
            changed[chance.randrange(len(file))] = chance.randrange(256)
            try:
                import_model(db, "m", changed)
                db.execute("SELECT kappa.predict_all('m', '{1, NULL, 0, 3}')")
            except psycopg.Error as error:
                assert error.sqlstate in ("22P03", "22023", "0A000", "54000"), error


def test_syntax_errors_are_placed_in_the_whole_file(db):
    """The parser does not get the arrays that scoring has no use for."""
    file = train_xgboost(rounds=2).save_raw("json")
    for name in (b'"split_indices":[', b'"sum_hessian":['):
        place = file.rindex(name) + len(name)
        with fails("22P03", f"its syntax is wrong at byte {place + 1}"):
            import_model(db, "m", file[:place] + b"?" + file[place:])


def test_manual(cluster, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("xgboost")
    pytest.importorskip("skl2onnx")
    chosen = [example for example in examples("docs/models.md") if example.mark == "models"]
    (training,) = [example for example in chosen if example.language == "python"]
    exec(training.code, {})
    with ordinary_role(db) as role:
        setup = f"SET search_path = {value(db, 'SHOW search_path')}; SET ROLE {role}"
        run_sql(cluster, [example for example in chosen if example.language == "sql"], setup)
