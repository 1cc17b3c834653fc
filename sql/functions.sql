-- Plain functions, against PostgreSQL's own arithmetic.
SET max_parallel_workers_per_gather = 0;
SET kappa.chunk_rows = 100;

CREATE FUNCTION axpy(a float8, x float8, y float8) RETURNS float8
LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$ return a * x + y; $$;

CREATE TABLE points AS
SELECT id, id / 7.0::float8 AS x, nullif(id % 10, 0)::float8 AS y FROM generate_series(1, 1001) id;

SELECT axpy(2, 3, 4), axpy(2, NULL, 4) IS NULL AS is_strict;

EXPLAIN (COSTS OFF) SELECT axpy(2, x, y) FROM points;
SELECT count(*) AS differences FROM points WHERE axpy(2, x, y) IS DISTINCT FROM 2 * x + y;

-- The cheap condition stays below, and the rows keep their order.
EXPLAIN (COSTS OFF) SELECT id FROM points WHERE id % 2 = 1 AND axpy(2, x, y) > 290;
SELECT array(SELECT id FROM points WHERE id % 2 = 1 AND axpy(2, x, y) > 290) AS kappa,
       array(SELECT id FROM points WHERE id % 2 = 1 AND 2 * x + y > 290) AS postgres;

SET kappa.enable_batching = off;
EXPLAIN (COSTS OFF) SELECT axpy(2, x, y) FROM points;
RESET kappa.enable_batching;

CREATE FUNCTION price(x numeric) RETURNS float8 LANGUAGE cuda PARALLEL SAFE AS $$ return x; $$;
CREATE FUNCTION typo(x float8) RETURNS float8 LANGUAGE cuda PARALLEL SAFE AS $$
  #pragma kappa nulable(x)
  return x;
$$;

DROP TABLE points;
DROP FUNCTION axpy;
