#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "functions/rollback.h"
#include "stored/catalog.h"
#include "ddl/definition.h"

typedef struct Kind {
    Oid class;
    AttrNumber relation;
    int trees[DEFINITION_TREES];
} Kind;

static const Kind kinds[] = {
    {RewriteRelationId, Anum_pg_rewrite_ev_class, {Anum_pg_rewrite_ev_action, Anum_pg_rewrite_ev_qual}},
    {ProcedureRelationId, InvalidAttrNumber, {Anum_pg_proc_prosqlbody, Anum_pg_proc_proargdefaults}},
    {PolicyRelationId, Anum_pg_policy_polrelid, {Anum_pg_policy_polqual, Anum_pg_policy_polwithcheck}},
};

static const Kind *kind_of(Oid class) {
    for (size_t i = 0; i < lengthof(kinds); i++)
        if (kinds[i].class == class)
            return &kinds[i];
    return NULL;
}

bool may_be_definition(Oid class) {
    return kind_of(class) != NULL;
}

List *definitions_list(void) {
    List *constructors = input_constructors();
    List *addresses = NIL;

    for (int i = 0; i < list_length(constructors); i++) {
        List *dependencies = dependencies_on(ProcedureRelationId, list_nth_oid(constructors, i));
        ListCell *cell;

        foreach (cell, dependencies) {
            Form_pg_depend dependency = lfirst(cell);

            if (may_be_definition(dependency->classid))
                addresses = add_address(addresses, dependency->classid, dependency->objid);
        }
    }
    return addresses;
}

static char *stored_tree(Relation catalog, HeapTuple row, int column) {
    bool is_null;
    Datum value = heap_getattr(row, column, RelationGetDescr(catalog), &is_null);

    return is_null ? NULL : TextDatumGetCString(value);
}

/* False if another session has just dropped its relation. */
static bool find_owner(Definition *definition, Relation catalog, HeapTuple row) {
    AttrNumber column = kind_of(definition->address.classId)->relation;
    Form_pg_class relation;
    bool is_null;

    if (column == InvalidAttrNumber) {
        definition->schema = ((Form_pg_proc)GETSTRUCT(row))->pronamespace;
        definition->owner = ((Form_pg_proc)GETSTRUCT(row))->proowner;
        return true;
    }
    definition->relation = DatumGetObjectId(heap_getattr(row, column, RelationGetDescr(catalog), &is_null));
    row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(definition->relation));
    if (!HeapTupleIsValid(row))
        return false;
    relation = (Form_pg_class)GETSTRUCT(row);
    definition->schema = relation->relnamespace;
    definition->owner = relation->relowner;
    return true;
}

Definition *definition_load(Oid class, Oid object) {
    Definition *definition;
    Relation catalog;
    HeapTuple row;
    bool exists;

    if (!have_common_oid(referenced_by(class, object, ProcedureRelationId), input_constructors()))
        return NULL;
    catalog = table_open(class, AccessShareLock);
    row = get_catalog_object_by_oid(catalog, get_object_attnum_oid(class), object);
    definition = palloc0(sizeof(Definition));
    ObjectAddressSet(definition->address, class, object);
    exists = HeapTupleIsValid(row) && find_owner(definition, catalog, row);
    for (int i = 0; i < DEFINITION_TREES && exists; i++)
        definition->stored[i] = stored_tree(catalog, row, kind_of(class)->trees[i]);
    table_close(catalog, AccessShareLock);
    return exists ? definition : NULL;
}

/* The dependency would drop the definition at the end of the session. */
static void refuse_temporary_tables(const Definition *definition) {
    List *relations = bindings_relations(&definition->bindings);
    ListCell *cell;

    if (isAnyTempNamespace(definition->schema))
        return;
    foreach (cell, relations)
        if (get_rel_persistence(lfirst_oid(cell)) == RELPERSISTENCE_TEMP)
            ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                    errmsg("%s cannot have temporary table \"%s\" in an input", definition_describe(definition),
                           get_rel_name(lfirst_oid(cell))),
                    errhint("Use a permanent table, or CREATE TEMPORARY VIEW."));
}

void definition_bind(Definition *definition) {
    definition->bindings = (Bindings){0};
    for (int i = 0; i < DEFINITION_TREES; i++) {
        definition->trees[i] = definition->stored[i] ? stringToNode(definition->stored[i]) : NULL;
        bindings_read(&definition->bindings, definition->trees[i]);
    }
    refuse_temporary_tables(definition);
    definition->is_rewritten = bindings_write(&definition->bindings);
}

typedef struct Trial {
    Definition *definition;
    const char *search_path;
} Trial;

/*
 * Reading a constant can run its type's code, which must not get the caller's rights. Nor may the caller's
 * settings change what the text says. The rollback undoes all this.
 */
static void bind_as_owner(void *argument) {
    const Trial *trial = argument;
    int security;
    Oid user;

    GetUserIdAndSecContext(&user, &security);
    SetUserIdAndSecContext(trial->definition->owner, security | SECURITY_RESTRICTED_OPERATION);
    SetConfigOption("search_path", trial->search_path, PGC_USERSET, PGC_S_SESSION);
    SetConfigOption("standard_conforming_strings", "on", PGC_USERSET, PGC_S_SESSION);
    SetConfigOption("transform_null_equals", "off", PGC_USERSET, PGC_S_SESSION);
    SetConfigOption("array_nulls", "on", PGC_USERSET, PGC_S_SESSION);
    definition_bind(trial->definition);
}

bool definition_try_to_bind(Definition *definition, const char *search_path) {
    bool is_resolved = !try_and_roll_back(bind_as_owner, &(Trial){definition, "pg_catalog, pg_temp"});
    List *without_path = list_make2(definition->trees[0], definition->trees[1]);

    /* Text that is bound comes back as it is. Other text may resolve there too, and yet to the wrong operator. */
    if (is_resolved && !definition->is_rewritten)
        return true;
    if (!search_path)
        search_path =
            psprintf("\"$user\", public, %s, pg_temp", quote_identifier(get_namespace_name(definition->schema)));
    if (try_and_roll_back(bind_as_owner, &(Trial){definition, search_path}))
        return false;
    definition->needs_search_path =
        !is_resolved || !equal(without_path, list_make2(definition->trees[0], definition->trees[1]));
    return true;
}

bool definition_save(const Definition *definition) {
    const ObjectAddress *address = &definition->address;
    Kind kind = *kind_of(address->classId);
    Datum values[DEFINITION_TREES];
    bool nulls[DEFINITION_TREES];
    bool is_as_loaded;
    Relation catalog;
    HeapTuple row;

    LockDatabaseObject(address->classId, address->objectId, 0, ShareUpdateExclusiveLock);
    catalog = table_open(address->classId, RowExclusiveLock);
    row = get_catalog_object_by_oid(catalog, get_object_attnum_oid(address->classId), address->objectId);
    is_as_loaded = HeapTupleIsValid(row);
    for (int i = 0; i < DEFINITION_TREES && is_as_loaded; i++) {
        const char *stored = stored_tree(catalog, row, kind.trees[i]);

        nulls[i] = !stored;
        values[i] = CStringGetTextDatum(nodeToString(definition->trees[i]));
        is_as_loaded = stored && definition->stored[i] ? strcmp(stored, definition->stored[i]) == 0
                                                       : stored == definition->stored[i];
    }
    if (is_as_loaded) {
        CatalogTupleUpdate(
            catalog, &row->t_self,
            heap_modify_tuple_by_cols(row, RelationGetDescr(catalog), DEFINITION_TREES, kind.trees, values, nulls));
        if (OidIsValid(definition->relation))
            CacheInvalidateRelcacheByRelid(definition->relation);
    }
    table_close(catalog, RowExclusiveLock);
    CommandCounterIncrement();
    return is_as_loaded;
}

char *definition_describe(const Definition *definition) {
    if (definition->address.classId == RewriteRelationId &&
        view_rule(definition->relation) == definition->address.objectId)
        return getObjectDescriptionOids(RelationRelationId, definition->relation);
    return getObjectDescription(&definition->address, false);
}
