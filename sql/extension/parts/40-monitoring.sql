CREATE FUNCTION kappa.list_statements(OUT pid int4, OUT datid oid, OUT usesysid oid, OUT function text, OUT phase text,
                                      OUT device text, OUT processes int4, OUT rows_done int8, OUT rows_expected int8,
                                      OUT categories_done int8, OUT categories int8, OUT engine text, OUT memory int8,
                                      OUT blocked_by int4[])
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 10 AS 'MODULE_PATHNAME', 'kappa_list_activity';

CREATE VIEW kappa.stat_activity AS
SELECT a.pid, d.datname, r.rolname AS usename, a.function, a.phase, a.device, a.processes,
       a.rows_done, a.rows_expected, a.categories_done, a.categories, a.engine, a.memory, a.blocked_by
FROM kappa.list_statements() a
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) a.datid
LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.usesysid;
COMMENT ON VIEW kappa.stat_activity IS 'the statements that use a device, and their progress';
GRANT SELECT ON kappa.stat_activity TO PUBLIC;

CREATE FUNCTION kappa.list_usage(OUT funcid oid, OUT userid oid, OUT calls int8, OUT rows int8,
                                 OUT unbatched_calls int8, OUT compilations int8, OUT compile_time float8,
                                 OUT copy_time float8, OUT kernel_time float8, OUT faults int8, OUT registers int4)
RETURNS SETOF record
LANGUAGE c PARALLEL RESTRICTED ROWS 100 AS 'MODULE_PATHNAME', 'kappa_list_usage';

CREATE VIEW kappa.stat_functions AS
SELECT u.funcid, n.nspname AS schemaname, p.proname AS funcname,
       pg_catalog.sum(u.calls)::pg_catalog.int8 AS calls,
       pg_catalog.sum(u.rows)::pg_catalog.int8 AS rows,
       pg_catalog.sum(u.unbatched_calls)::pg_catalog.int8 AS unbatched_calls,
       pg_catalog.sum(u.compilations)::pg_catalog.int8 AS compilations,
       pg_catalog.sum(u.compile_time) AS compile_time,
       pg_catalog.sum(u.copy_time) AS copy_time,
       pg_catalog.sum(u.kernel_time) AS kernel_time,
       pg_catalog.sum(u.faults)::pg_catalog.int8 AS faults,
       pg_catalog.max(u.registers) AS registers
FROM kappa.list_usage() u
JOIN pg_catalog.pg_proc p ON p.oid OPERATOR(pg_catalog.=) u.funcid
JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) p.pronamespace
GROUP BY u.funcid, n.nspname, p.proname;
COMMENT ON VIEW kappa.stat_functions IS 'what each cuda function of this database has done';
GRANT SELECT ON kappa.stat_functions TO PUBLIC;

CREATE FUNCTION kappa.stat_reset() RETURNS void
LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'kappa_stat_reset';
COMMENT ON FUNCTION kappa.stat_reset IS 'empties kappa.stat_functions for this database';
REVOKE EXECUTE ON FUNCTION kappa.stat_reset FROM PUBLIC;

CREATE FUNCTION kappa.trace(sql text) RETURNS json
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'kappa_trace';
COMMENT ON FUNCTION kappa.trace IS 'runs SQL, and returns a Chrome trace of its workers and streams';
