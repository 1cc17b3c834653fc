#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "catalog/toasting.h"
#include "commands/tablecmds.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "models/tables.h"

/* The first has the file, so that a later version can lay the model out anew. */
#define MODEL_COLUMN 2

typedef struct Identity {
    Oid role;
    int security_context;
    int settings_level;
} Identity;

static RangeVar *table_name(const char *name) {
    return makeRangeVar(MODELS_SCHEMA, pstrdup(name), -1);
}

Oid model_table(const char *name, LOCKMODE lock) {
    return strlen(name) < NAMEDATALEN ? RangeVarGetRelid(table_name(name), lock, true) : InvalidOid;
}

bool may_read_model(Oid table) {
    return pg_class_aclcheck(table, GetUserId(), ACL_SELECT) == ACLCHECK_OK &&
           check_enable_rls(table, InvalidOid, true) != RLS_ENABLED;
}

HeapTuple model_row(Relation table) {
    TupleDesc columns = RelationGetDescr(table);
    TableScanDesc scan;
    HeapTuple row;

    if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_tableam != GetHeapamTableAmRoutine() ||
        columns->natts < MODEL_COLUMN || TupleDescAttr(columns, MODEL_COLUMN - 1)->atttypid != BYTEAOID)
        return NULL;
    scan = table_beginscan(table, GetActiveSnapshot(), 0, NULL);
    row = heap_copytuple(heap_getnext(scan, ForwardScanDirection));
    if (row && (heap_attisnull(row, MODEL_COLUMN, columns) || heap_getnext(scan, ForwardScanDirection)))
        row = NULL;
    table_endscan(scan);
    return row;
}

Datum model_of_row(Relation table, HeapTuple row) {
    bool is_null;

    return heap_getattr(row, MODEL_COLUMN, RelationGetDescr(table), &is_null);
}

/* An error undoes this too. */
static Identity become(Oid role) {
    Identity before;

    GetUserIdAndSecContext(&before.role, &before.security_context);
    SetUserIdAndSecContext(role, before.security_context | SECURITY_RESTRICTED_OPERATION);
    before.settings_level = NewGUCNestLevel();
    set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
                      false);
    return before;
}

static void become_again(Identity before) {
    AtEOXact_GUC(false, before.settings_level);
    SetUserIdAndSecContext(before.role, before.security_context);
}

/* Not compressed, which would take longer than the import. */
static ColumnDef *bytes_column(const char *name) {
    ColumnDef *column = makeColumnDef(name, BYTEAOID, -1, InvalidOid);

    column->storage = TYPSTORAGE_EXTERNAL;
    return column;
}

Oid model_table_create(const char *name) {
    CreateStmt *statement = makeNode(CreateStmt);
    Identity caller = become(BOOTSTRAP_SUPERUSERID);
    Oid table;

    statement->relation = table_name(name);
    statement->tableElts = list_make2(bytes_column("file"), bytes_column("model"));
    statement->accessMethod = "heap";
    /* The caller may have named one that it has no right to. */
    set_config_option("default_tablespace", "", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    table = DefineRelation(statement, RELKIND_RELATION, caller.role, NULL, NULL).objectId;
    CommandCounterIncrement();
    NewRelationCreateToastTable(table, (Datum)0);
    become_again(caller);
    return table;
}

static Oid owner_of(Oid table) {
    Relation relation = relation_open(table, NoLock);
    Oid owner = relation->rd_rel->relowner;

    relation_close(relation, NoLock);
    return owner;
}

static void execute_on(const char *name, const char *command, const char *rest, int count, Datum *values) {
    const char *sql = psprintf("%s " MODELS_SCHEMA ".%s %s", command, quote_identifier(name), rest);
    ParamListInfo parameters = makeParamList(count);

    /* Not marked constant, or the planner would copy them. */
    for (int i = 0; i < count; i++)
        parameters->params[i] = (ParamExternData){.value = values[i], .ptype = BYTEAOID};
    SPI_connect();
    if (SPI_execute_extended(sql, &(SPIExecuteOptions){.params = parameters}) < 0)
        elog(ERROR, "could not run %s", sql);
    SPI_finish();
}

/* As the owner, whose triggers must not run with a superuser's rights. */
void model_table_fill(Oid table, bool is_new, bytea *file, bytea *model) {
    Identity caller = become(owner_of(table));
    Datum values[] = {PointerGetDatum(file), PointerGetDatum(model)};

    if (!is_new)
        execute_on(get_rel_name(table), "DELETE FROM ONLY", "", 0, NULL);
    execute_on(get_rel_name(table), "INSERT INTO", "VALUES ($1, $2)", lengthof(values), values);
    become_again(caller);
}

void model_table_drop(const char *name) {
    execute_on(name, "DROP TABLE", "", 0, NULL);
}
