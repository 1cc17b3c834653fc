"""What the suites of the built-in aggregates share."""

# Many tests share this shape, and so its kernel.
SUMS = "SELECT cat, sum(cuda_f(x)), count(*) FROM points GROUP BY cat"
TOTAL = "SELECT sum(cuda_f(x)), count(*) FROM points"
