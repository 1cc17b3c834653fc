/* Differences between PostgreSQL versions, by the version that brought them. */
#ifndef KAPPA_COMPAT_H
#define KAPPA_COMPAT_H

#include "catalog/pg_proc.h"
#include "utils/acl.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define role_may_execute(role, function)                                                                               \
    (object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define owns_relation(relation) object_ownercheck(RelationRelationId, relation, GetUserId())
#define parse_type_string(text, type, typmod) parseTypeString(text, type, typmod, NULL)
#define grouping_of(root) ((root)->processed_groupClause)
#define above_outer_join(value, table, join)                                                                           \
    add_nulling_relids(value, bms_make_singleton(table), bms_make_singleton(join))
#define forget_presorting(call) ((call)->aggpresorted = false)
#define TableAccess RTEPermissionInfo
#define accesses_of(statement) ((statement)->permInfos)
#define copy_table_entry(to, from, entry)                                                                              \
    CombineRangeTables(&(to)->rtable, &(to)->rteperminfos, list_make1(copyObject(entry)),                              \
                       copyObject((from)->rteperminfos))
#define is_sql_json(node) (IsA(node, JsonConstructorExpr) || IsA(node, JsonValueExpr) || IsA(node, JsonIsPredicate))
#define relation_tablespace(relation) ((relation)->rd_locator.spcOid)
#define relation_file(relation) ((relation)->rd_locator.relNumber)
#define relation_locator(relation) ((relation)->rd_locator)
#define tuples_returned_of(relation) ((relation)->pgstat_info->counts.tuples_returned)
#else
#define role_may_execute(role, function) (pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK)
#define owns_relation(relation) pg_class_ownercheck(relation, GetUserId())
#define copy_table_entry(to, from, entry) ((to)->rtable = lappend((to)->rtable, copyObject(entry)))
#define parse_type_string(text, type, typmod) parseTypeString(text, type, typmod, false)
#define grouping_of(root) ((root)->parse->groupClause)
#define above_outer_join(value, table, join) (value)
#define forget_presorting(call) ((void)0)
#define TableAccess RangeTblEntry
#define accesses_of(statement) ((statement)->rtable)
#define JOIN_RIGHT_ANTI ((JoinType)(JOIN_UNIQUE_INNER + 1))
#define is_sql_json(node) false
#define relation_tablespace(relation) ((relation)->rd_node.spcNode)
#define relation_file(relation) ((relation)->rd_node.relNode)
#define relation_locator(relation) ((relation)->rd_node)
#define tuples_returned_of(relation) ((relation)->pgstat_info->t_counts.t_tuples_returned)
#endif

/* False after an error. Needs utils/datetime.h, whose short names would clash elsewhere. */
#if PG_VERSION_NUM >= 160000
#define decode_zone_abbreviation(word, kind, offset)                                                                   \
    (DecodeTimezoneAbbrev(0, word, kind, offset, &(pg_tz *){NULL}, &(DateTimeErrorExtra){NULL}) == 0)
#else
#define decode_zone_abbreviation(word, kind, offset)                                                                   \
    (*(kind) = DecodeTimezoneAbbrev(0, word, offset, &(pg_tz *){NULL}), true)
#endif

#define may_execute(function) role_may_execute(GetUserId(), function)

#if PG_VERSION_NUM >= 170000
#define HAS_INFINITE_INTERVALS "true" /* as text, for generated code */
#define WAIT_SET_OWNER CurrentResourceOwner
#define LASTING_WAIT_SET_OWNER NULL
#define window_run_condition(path) ((path)->runCondition)
#define snapshots_may_expire() false
#else
#define HAS_INFINITE_INTERVALS "false"
#define WAIT_SET_OWNER CurrentMemoryContext
#define LASTING_WAIT_SET_OWNER TopMemoryContext
#define window_run_condition(path) ((path)->winclause->runCondition)
#define snapshots_may_expire() OldSnapshotThresholdActive()
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#define collation_is_c(collation) (pg_newlocale_from_collation(collation)->collate_is_c)
#define has_valid_not_null(columns, i) (TupleDescCompactAttr(columns, i)->attnullability == ATTNULLABLE_VALID)
#define is_virtual_column(attribute) ((attribute)->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
#define inherit_disabled_nodes(path, input) ((path)->disabled_nodes = (input)->disabled_nodes)
#define plpgsql_use_count(function) ((function)->cfunc.use_count)
#define executor_run_to_end(query) ExecutorRun(query, ForwardScanDirection, 0)
#define allow_opening_pruned_tables(statement)                                                                         \
    ((statement)->unprunableRelids = bms_add_range((statement)->unprunableRelids, 1, list_length((statement)->rtable)))
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define EXECUTOR_RUN_ARGUMENTS query, direction, count
#else
#define JOIN_RIGHT_SEMI ((JoinType)(JOIN_UNIQUE_INNER + 2))
#define collation_is_c(collation) lc_collate_is_c(collation)
#define has_valid_not_null(columns, i) (TupleDescAttr(columns, i)->attnotnull)
#define is_virtual_column(attribute) false
#define inherit_disabled_nodes(path, input) ((void)0)
#define plpgsql_use_count(function) ((function)->use_count)
#define executor_run_to_end(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define allow_opening_pruned_tables(statement) ((void)0)
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool execute_once
#define EXECUTOR_RUN_ARGUMENTS query, direction, count, execute_once
#endif

/* From 18 on, a GROUP BY has an entry in the range table, which EXPLAIN does not count, and keys say that sets null
 * them. */
#if PG_VERSION_NUM >= 180000
#define explained_table_count(explain) ((explain)->rtable_size)
#define is_grouping_entry(entry) ((entry)->rtekind == RTE_GROUP)
#define before_grouping(root, key) remove_nulling_relids(key, bms_make_singleton((root)->group_rtindex), NULL)
#else
#define explained_table_count(explain) list_length((explain)->rtable)
#define is_grouping_entry(entry) false
#define before_grouping(root, key) (key)
#endif

#endif
