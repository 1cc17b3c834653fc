"""TPC-H's tables, data and queries. The data and the queries' texts come from PyPI, and are never committed."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Connection

QUERIES_FILE = Path(__file__).resolve().parent.parent / "build" / "tpch-queries.json"
# It demands one old DuckDB, so it stays out of requirements.txt, where that would become the benchmark's baseline.
QUERIES_PACKAGE = "duckdb-extension-tpch==1.5.5"
PRINT_QUERIES = """
import duckdb, json, pathlib
duck = duckdb.connect()
duck.load_extension(str(next(pathlib.Path().rglob("tpch.duckdb_extension")).resolve()))
print(json.dumps(dict(duck.sql("SELECT query_nr, query FROM tpch_queries()").fetchall())))
"""

# Without it, PostgreSQL scans lineitem for each row of queries 17 and 20.
PARTS_INDEX = "CREATE INDEX IF NOT EXISTS lineitem_parts ON lineitem (l_partkey, l_suppkey)"
MONEY = "numeric(15,2)"
# Each table's primary key and columns.
TABLES = {
    "region": ("r_regionkey", "r_regionkey int4, r_name char(25), r_comment varchar(152)"),
    "nation": ("n_nationkey", "n_nationkey int4, n_name char(25), n_regionkey int4, n_comment varchar(152)"),
    "supplier": (
        "s_suppkey",
        f"s_suppkey int4, s_name char(25), s_address varchar(40), s_nationkey int4, s_phone char(15), "
        f"s_acctbal {MONEY}, s_comment varchar(101)",
    ),
    "customer": (
        "c_custkey",
        f"c_custkey int4, c_name varchar(25), c_address varchar(40), c_nationkey int4, c_phone char(15), "
        f"c_acctbal {MONEY}, c_mktsegment char(10), c_comment varchar(117)",
    ),
    "part": (
        "p_partkey",
        f"p_partkey int4, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25), p_size int4, "
        f"p_container char(10), p_retailprice {MONEY}, p_comment varchar(23)",
    ),
    "partsupp": (
        "ps_partkey, ps_suppkey",
        f"ps_partkey int4, ps_suppkey int4, ps_availqty int4, ps_supplycost {MONEY}, ps_comment varchar(199)",
    ),
    "orders": (
        "o_orderkey",
        f"o_orderkey int8, o_custkey int4, o_orderstatus char(1), o_totalprice {MONEY}, o_orderdate date, "
        f"o_orderpriority char(15), o_clerk char(15), o_shippriority int4, o_comment varchar(79)",
    ),
    "lineitem": (
        "l_orderkey, l_linenumber",
        f"l_orderkey int8, l_partkey int4, l_suppkey int4, l_linenumber int4, l_quantity {MONEY}, "
        f"l_extendedprice {MONEY}, l_discount {MONEY}, l_tax {MONEY}, l_returnflag char(1), l_linestatus char(1), "
        f"l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), "
        f"l_comment varchar(44)",
    ),
}


def generate(scale: float, folder: str, parts: int = 1) -> list[Path]:
    """Write all the tables at once, since the generator takes a second or two to start. Each gets a folder."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    generator = shutil.which("tpchgen-cli", path=path)
    assert generator, "tpchgen-cli is missing: install test/requirements.txt"
    options = ["--quiet", f"--scale-factor={scale}", f"--parts={parts}", f"--output-dir={folder}"]
    subprocess.run([generator, "csv", *options], check=True)
    return sorted(Path(folder).glob("*/*.csv"))


def create_tables(db: Connection, kind: str = "") -> None:
    for table, (_, columns) in TABLES.items():
        db.execute(f"CREATE {kind} TABLE {table} ({columns.replace(', ', ' NOT NULL, ')} NOT NULL)")


def copy_file(db: Connection, file: Path) -> None:
    with file.open("rb") as rows, db.cursor().copy(f"COPY {file.parent.name} FROM STDIN (FORMAT csv, HEADER)") as copy:
        while block := rows.read(1 << 20):
            copy.write(block)


def key_statements() -> list[str]:
    return [f"ALTER TABLE {table} ADD PRIMARY KEY ({key})" for table, (key, _) in TABLES.items()]


def load(db: Connection, scale: float) -> None:
    """At scale 1, lineitem has 6 million rows."""
    create_tables(db)
    with tempfile.TemporaryDirectory() as folder:
        for file in generate(scale, folder):
            copy_file(db, file)
    db.execute("; ".join([*key_statements(), PARTS_INDEX, f"ANALYZE {', '.join(TABLES)}"]))


def fetch_queries() -> None:
    QUERIES_FILE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=QUERIES_FILE.parent) as folder:
        install = ["install", "-q", "--disable-pip-version-check", "--no-warn-conflicts", "--no-compile"]
        subprocess.run([sys.executable, "-m", "pip", *install, "--target", folder, QUERIES_PACKAGE], check=True)
        draft = Path(folder, QUERIES_FILE.name)
        draft.write_bytes(subprocess.check_output([sys.executable, "-c", PRINT_QUERIES], cwd=folder))
        draft.replace(QUERIES_FILE)


def queries() -> dict[int, str]:
    """Return the 22 queries, with the specification's validation parameters. Only the first call needs PyPI."""
    if not QUERIES_FILE.exists():
        fetch_queries()
    return {int(number): text.strip().rstrip(";") for number, text in json.loads(QUERIES_FILE.read_text()).items()}
