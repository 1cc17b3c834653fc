CREATE FUNCTION kappa.check_narrowing(value anyelement, declared regtype, name text) RETURNS anyelement
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_check_narrowing';
COMMENT ON FUNCTION kappa.check_narrowing IS 'refuses a value of an input that its declared type cannot hold';
