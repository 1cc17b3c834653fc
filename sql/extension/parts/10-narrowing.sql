-- A table function's input query calls this, to refuse a value that its declared type cannot hold.
CREATE FUNCTION kappa.check_narrowing(value anyelement, declared regtype, name text) RETURNS anyelement
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'kappa_check_narrowing';
