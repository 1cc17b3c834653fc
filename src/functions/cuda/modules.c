/* Connects the scanner to the catalog: finds modules, and tracks which functions include them. */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "functions/cuda/language.h"
#include "functions/cuda/modules.h"
#include "functions/cuda/names.h"
#include "functions/cuda/ready_made.h"

bool is_kappa_type(Oid type, const char *name) {
    return type >= FirstNormalObjectId && type == GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
                                                                  ObjectIdGetDatum(get_namespace_oid("kappa", true)));
}

bool is_module(HeapTuple procedure) {
    Form_pg_proc form = (Form_pg_proc)GETSTRUCT(procedure);

    return is_kappa_type(form->prorettype, "module") && function_is_cuda(form->oid);
}

static ScanSource *source_of(HeapTuple procedure) {
    Form_pg_proc form = (Form_pg_proc)GETSTRUCT(procedure);
    ScanSource *source = palloc(sizeof(ScanSource));
    bool is_null;

    source->id = form->oid;
    source->label = label_for(NameStr(form->proname));
    source->text = TextDatumGetCString(SysCacheGetAttr(PROCOID, procedure, Anum_pg_proc_prosrc, &is_null));
    source->is_module = is_module(procedure);
    return source;
}

/* The name is exact, and neither search_path nor the caller's privileges change what it means. */
static const ScanSource *find_module(const ScanSource *from, const char *name) {
    const char *dot = strchr(name, '.');
    const char *unqualified = dot ? dot + 1 : name;
    const ScanSource *source;
    HeapTuple procedure;
    Oid schema;

    if (strlen(unqualified) >= NAMEDATALEN || (dot && dot - name >= NAMEDATALEN))
        return NULL;
    schema = dot ? get_namespace_oid(pnstrdup(name, dot - name), true) : get_func_namespace(from->id);
    procedure = SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum(unqualified), PointerGetDatum(buildoidvector(NULL, 0)),
                                ObjectIdGetDatum(schema));
    if (!HeapTupleIsValid(procedure))
        return NULL;
    source = is_module(procedure) ? source_of(procedure) : NULL;
    ReleaseSysCache(procedure);
    return source;
}

static void *allocate(size_t size) {
    CHECK_FOR_INTERRUPTS();
    return palloc0(size);
}

void report_in_source(int level, const ScanError *error) {
    static const int codes[] = {
        [SCAN_SYNTAX] = ERRCODE_SYNTAX_ERROR,
        [SCAN_MISPLACED] = ERRCODE_INVALID_FUNCTION_DEFINITION,
        [SCAN_UNKNOWN_MODULE] = ERRCODE_UNDEFINED_OBJECT,
        [SCAN_CYCLE] = ERRCODE_INVALID_RECURSION,
        [SCAN_SLIP] = ERRCODE_INVALID_FUNCTION_DEFINITION,
        [SCAN_LIMIT] = ERRCODE_PROGRAM_LIMIT_EXCEEDED,
    };
    const char *line = error->line ? psprintf(", line %d", error->line) : "";

    ereport(level, errcode(codes[error->problem]),
            errmsg("%s \"%s\"%s: %s", error->source->is_module ? "module" : "function",
                   get_func_name(error->source->id), line, error->message),
            errhint("%s", error->hint));
}

static void report(const ScanError *error) {
    report_in_source(ERROR, error);
}

static const ScanCallbacks callbacks = {allocate, find_module, report};

ScanResult *scan_procedure(HeapTuple procedure) {
    return scan_source(source_of(procedure), &callbacks);
}

static const ScanItem *included_names(const ScanSource *source) {
    return strlen(source->text) > SCAN_MAX_BYTES ? NULL : scan_module_names(source->text, &callbacks);
}

static bool is_all_ready_made(const ScanSource *source) {
    if (!is_ready_made(source->id, source->text))
        return false;
    for (const ScanItem *name = included_names(source); name; name = name->next) {
        const ScanSource *module = find_module(source, name->text);

        if (!module || !is_all_ready_made(module))
            return false;
    }
    return true;
}

/* For a source that has been scanned, so that its modules make no circle. */
bool has_users_code(HeapTuple procedure) {
    return !is_all_ready_made(source_of(procedure));
}

/* The functions that include a module directly. */
static List *users_of(Oid module) {
    Relation catalog = table_open(DependRelationId, AccessShareLock);
    List *users = NIL;
    ScanKeyData keys[2];
    SysScanDesc scan;

    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(ProcedureRelationId));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(module));
    scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
    for (HeapTuple tuple; HeapTupleIsValid(tuple = systable_getnext(scan));) {
        Form_pg_depend dependency = (Form_pg_depend)GETSTRUCT(tuple);

        if (dependency->classid == ProcedureRelationId)
            users = lappend_oid(users, dependency->objid);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return users;
}

/* A module that does not exist is an error only once the source is scanned. */
void record_module_dependencies(HeapTuple procedure) {
    const ScanSource *source = source_of(procedure);
    List *seen = list_make1_oid(source->id);
    ObjectAddress user;

    ObjectAddressSet(user, ProcedureRelationId, source->id);
    for (const ScanItem *name = included_names(source); name; name = name->next) {
        const ScanSource *module = find_module(source, name->text);
        ObjectAddress used;

        if (!module || list_member_oid(seen, module->id))
            continue;
        seen = lappend_oid(seen, module->id);
        /* Waits for a concurrent DROP, and holds off a later one. */
        LockDatabaseObject(ProcedureRelationId, module->id, 0, AccessShareLock);
        if (!function_is_cuda(module->id) || list_member_oid(users_of(module->id), source->id))
            continue;
        ObjectAddressSet(used, ProcedureRelationId, module->id);
        recordDependencyOn(&user, &used, DEPENDENCY_NORMAL);
    }
}

/* A plan may hold the folded result of a call, and it depends only on the function called. */
void invalidate_module_users(Oid module) {
    Relation catalog = table_open(ProcedureRelationId, AccessShareLock);
    List *users = users_of(module);

    for (int i = 0; i < list_length(users); i++) {
        Oid user = list_nth_oid(users, i);
        HeapTuple procedure = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(user));

        if (HeapTupleIsValid(procedure))
            CacheInvalidateHeapTuple(catalog, procedure, NULL);
        users = list_concat_unique_oid(users, users_of(user));
    }
    table_close(catalog, AccessShareLock);
}

/* A catalog row as the running command has left it. The system cache still shows it as it was. */
static void *altered_row(Oid class, Oid index, Oid object) {
    Relation catalog = table_open(class, AccessShareLock);
    ScanKeyData key;
    SysScanDesc scan;
    HeapTuple tuple;

    ScanKeyInit(&key, get_object_attnum_oid(class), BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
    scan = systable_beginscan(catalog, index, true, SnapshotSelf, 1, &key);
    tuple = heap_copytuple(systable_getnext(scan));
    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "could not find object %u in catalog %u", object, class);
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return GETSTRUCT(tuple);
}

/* A module that a function includes as "schema.name", or without a schema if that is NULL. */
static const char *included_from(Oid function, const char *schema) {
    HeapTuple procedure = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
    const char *prefix = schema ? psprintf("%s.", schema) : NULL;
    const ScanSource *source;

    if (!HeapTupleIsValid(procedure))
        return NULL;
    source = source_of(procedure);
    for (const ScanItem *name = included_names(source); name; name = name->next)
        if ((prefix ? strncmp(name->text, prefix, strlen(prefix)) == 0 : !strchr(name->text, '.')) &&
            find_module(source, name->text))
            return name->text;
    return NULL;
}

static void guard_function(Oid oid) {
    HeapTuple procedure = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(oid));
    Form_pg_proc before = (Form_pg_proc)GETSTRUCT(procedure);
    Form_pg_proc after = altered_row(ProcedureRelationId, ProcedureOidIndexId, oid);
    const char *name = NameStr(before->proname);
    bool is_moved = after->pronamespace != before->pronamespace;
    List *users = is_module(procedure) ? users_of(oid) : NIL;
    const char *left_behind = is_moved ? included_from(oid, NULL) : NULL;

    if (users != NIL && (is_moved || strcmp(NameStr(after->proname), name) != 0))
        ereport(
            ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
            errmsg("cannot rename or move module \"%s\" because it is in use", name),
            errdetail("Function %s includes it.", format_procedure(linitial_oid(users))),
            errhint("Create the module under its new name, change the functions that include it, and drop this one."));
    if (left_behind)
        ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                errmsg("cannot move function \"%s\" away from module \"%s\"", name, left_behind),
                errhint("First change its source to #include \"%s.%s\".", get_namespace_name(before->pronamespace),
                        left_behind));
}

static void guard_schema(Oid oid) {
    Form_pg_namespace after = altered_row(NamespaceRelationId, NamespaceOidIndexId, oid);
    const char *name = get_namespace_name(oid);
    Relation catalog;
    SysScanDesc scan;

    if (!name || strcmp(NameStr(after->nspname), name) == 0)
        return;
    catalog = table_open(ProcedureRelationId, AccessShareLock);
    scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
    for (HeapTuple tuple; HeapTupleIsValid(tuple = systable_getnext(scan));) {
        Oid function = ((Form_pg_proc)GETSTRUCT(tuple))->oid;
        const char *module = function_is_cuda(function) ? included_from(function, name) : NULL;

        if (module)
            ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                    errmsg("cannot rename schema \"%s\" because module \"%s\" is in use", name, module),
                    errdetail("Function %s includes it by that name.", format_procedure(function)),
                    errhint("First change the functions that name this schema in an #include."));
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
}

/* Sources name their modules in text, which a new name or schema would leave behind. */
void guard_modules(Oid class, Oid altered) {
    if (class == ProcedureRelationId && function_is_cuda(altered))
        guard_function(altered);
    else if (class == NamespaceRelationId)
        guard_schema(altered);
}
