-- A table function, against GROUP BY.
SET kappa.chunk_rows = 100;

CREATE TABLE star_table AS
SELECT nullif(id % 4, 0) AS cat_pk_sid, -id AS dima, (id % 25)::real AS measurea, id / 4.0::float8 AS measurec
FROM generate_series(1, 1001) id;

CREATE FUNCTION category_totals(star kappa.input, scale float8)
RETURNS TABLE (cat_pk_sid int4, total float8) LANGUAGE cuda AS $$
  #pragma kappa input star(measurea real, measurec float8)

  __global__ void add_up(const float *a, const double *c, double scale, int n, double *sum) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(sum, scale * a[i] + c[i]);
  }

  #pragma kappa host per_chunk
  auto &sum = kappa::state<double>("sum", 1);
  add_up<<<(star.rows + 255) / 256, 256>>>(star.measurea, star.measurec, scale, star.rows, sum);
  if (last_chunk) emit(sum.get(0));
$$;

SELECT * FROM category_totals(kappa.table('star_table', partition_by => 'cat_pk_sid', order_by => 'dima'), 2)
ORDER BY 1;
SELECT cat_pk_sid, sum(2 * measurea + measurec) AS total FROM star_table GROUP BY 1 ORDER BY 1;

SELECT * FROM category_totals(kappa.query('SELECT * FROM star_table WHERE dima > $1', 'cat_pk_sid', args => ROW(-3)), 0)
ORDER BY 1;

SELECT * FROM category_totals(kappa.query('SELECT cat_pk_sid, measurea FROM star_table', 'cat_pk_sid'), 2);
SELECT * FROM category_totals(kappa.table('star_table', order_by => 'dima LIMIT 1'), 2);

DROP TABLE star_table;
DROP FUNCTION category_totals;
