#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "stored/catalog.h"
#include "ddl/definition.h"
#include "ddl/materialized.h"

/* What lies below a query, through views and SQL-standard functions. */
typedef struct Descent {
    bool has_inputs;
    const Definition *unbound; /* one whose names a restore would not find */
    List *materialized;
} Descent;

const char *users_search_path(void) {
    List *schemas = fetch_search_path(false);
    ListCell *cell;

    foreach (cell, schemas)
        if (lfirst_oid(cell) != PG_CATALOG_NAMESPACE && !isTempNamespace(lfirst_oid(cell)))
            return pstrdup(namespace_search_path);
    return NULL;
}

/* Dependencies are missing if a dump of kappa 0.1 made the definition before what it names. */
static bool lacks_dependencies(const Definition *definition) {
    List *known = referenced_by(definition->address.classId, definition->address.objectId, RelationRelationId);
    List *missing = list_difference_oid(bindings_relations(&definition->bindings), known);

    for (int i = 0; i < list_length(missing); i++)
        if (list_nth_oid(missing, i) >= FirstUnpinnedObjectId)
            return true;
    return false;
}

/* Only its owner may settle what an unbound definition means. Returns whether it is bound now. */
static bool bind_for_good(Definition *definition) {
    bool is_owner = has_privs_of_role(GetUserId(), definition->owner);

    if (!definition_try_to_bind(definition, is_owner ? users_search_path() : NULL))
        return false;
    if (is_owner && (definition->is_rewritten || lacks_dependencies(definition)) && definition_save(definition)) {
        bindings_record_dependencies(&definition->bindings, &definition->address);
        CommandCounterIncrement();
    }
    return !definition->bindings.has_computed;
}

static Descent descend(Oid class, Oid object) {
    List *addresses = add_address(NIL, class, object);
    Descent descent = {0};

    for (int i = 0; i < list_length(addresses); i++) {
        const ObjectAddress *at = list_nth(addresses, i);
        Definition *definition = definition_load(at->classId, at->objectId);
        List *referenced;
        ListCell *cell;

        descent.has_inputs |= definition != NULL;
        if (definition && !bind_for_good(definition))
            descent.unbound = definition;
        referenced = referenced_by(at->classId, at->objectId, ProcedureRelationId);
        foreach (cell, referenced)
            addresses = add_address(addresses, ProcedureRelationId, lfirst_oid(cell));
        referenced = referenced_by(at->classId, at->objectId, RelationRelationId);
        foreach (cell, referenced) {
            if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_VIEW)
                addresses = add_address(addresses, RewriteRelationId, view_rule(lfirst_oid(cell)));
            else if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_MATVIEW)
                descent.materialized = list_append_unique_oid(descent.materialized, lfirst_oid(cell));
        }
    }
    return descent;
}

/* The view whose query a rule is, or InvalidOid. */
static Oid view_of(Oid rule) {
    List *rows = catalog_rows(RewriteRelationId, RewriteOidIndexId, Anum_pg_rewrite_oid, rule);
    Oid relation = rows ? ((Form_pg_rewrite)GETSTRUCT((HeapTuple)linitial(rows)))->ev_class : InvalidOid;

    return view_rule(relation) == rule ? relation : InvalidOid;
}

/* A materialized view that runs this rule or function, or InvalidOid. */
static Oid find_materialized_above(Oid class, Oid object) {
    List *addresses = add_address(NIL, class, object);

    for (int i = 0; i < list_length(addresses); i++) {
        const ObjectAddress *at = list_nth(addresses, i);
        Oid view = at->classId == RewriteRelationId ? view_of(at->objectId) : InvalidOid;
        List *dependencies = NIL;
        ListCell *cell;

        if (get_rel_relkind(view) == RELKIND_MATVIEW)
            return view;
        if (OidIsValid(view))
            dependencies = dependencies_on(RelationRelationId, view);
        else if (at->classId == ProcedureRelationId)
            dependencies = dependencies_on(ProcedureRelationId, at->objectId);
        foreach (cell, dependencies)
            addresses =
                add_address(addresses, ((Form_pg_depend)lfirst(cell))->classid, ((Form_pg_depend)lfirst(cell))->objid);
    }
    return InvalidOid;
}

void materialized_check(Oid class, Oid object) {
    Oid view = find_materialized_above(class, object);
    const Definition *unbound = OidIsValid(view) ? descend(class, object).unbound : NULL;

    if (unbound)
        ereport(
            ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
            errmsg("materialized view \"%s\" could not be restored from a dump", get_rel_name(view)),
            errdetail("An input in %s has names that are known only when it runs.", definition_describe(unbound)),
            errhint(
                "Give kappa.table and kappa.query string literals, and pass values in args. Or use CREATE TABLE AS."));
}

static bool is_populated(Oid view) {
    HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(view));

    return !HeapTupleIsValid(row) || ((Form_pg_class)GETSTRUCT(row))->relispopulated;
}

static void refresh(Oid view) {
    const char *name = quote_qualified_identifier(get_namespace_name(get_rel_namespace(view)), get_rel_name(view));

    SPI_connect();
    SPI_execute(psprintf("REFRESH MATERIALIZED VIEW %s", name), false, 0);
    SPI_finish();
}

void materialized_prepare_refresh(const RefreshMatViewStmt *command) {
    Oid view = RangeVarGetRelid(command->relation, NoLock, true);
    Descent descent;
    ListCell *cell;

    if (command->skipData || get_rel_relkind(view) != RELKIND_MATVIEW)
        return;
    descent = descend(RewriteRelationId, view_rule(view));
    if (check_function_bodies || !descent.has_inputs)
        return;
    /* A restore. pg_dump orders its refreshes by what views name, but not by what functions or kappa 0.1's texts do. */
    list_sort(descent.materialized, list_oid_cmp);
    check_stack_depth();
    foreach (cell, descent.materialized)
        if (lfirst_oid(cell) != view && !is_populated(lfirst_oid(cell)))
            refresh(lfirst_oid(cell));
}
