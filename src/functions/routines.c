#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type.h"
#include "commands/proclang.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "functions/plpgsql/statements.h"
#include "functions/rollback.h"
#include "functions/routines.h"
#include "functions/sql/body.h"
#include "settings.h"

typedef struct Entry {
    Routine routine;
    const char *environment;
} Entry;

static MemoryContext cache_context;
static List *entries;
static bool cache_is_stale;
static uint64 last_serial;

/* The functions that are being translated, from the innermost. */
typedef struct Caller {
    Oid oid;
    const struct Caller *outer;
} Caller;

static const Caller *callers;

static Oid language_of(Oid function) {
    HeapTuple procedure = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    Oid language = procedure ? ((Form_pg_proc)GETSTRUCT(procedure))->prolang : InvalidOid;

    if (procedure)
        ReleaseSysCache(procedure);
    return language;
}

bool is_routine(Oid function) {
    Oid language = function >= FirstNormalObjectId ? language_of(function) : InvalidOid;

    return OidIsValid(language) && (language == SQLlanguageId || language == get_language_oid("plpgsql", true));
}

static void check_kind(Form_pg_proc form) {
    if (form->prokind != PROKIND_FUNCTION)
        refuse_translation("Move the computation into a function.", "it is not a plain function");
    if (form->prosecdef)
        refuse_translation("Move the computation into a function that is SECURITY INVOKER.", "it is SECURITY DEFINER");
    if (form->proretset)
        refuse_translation("Return one value, or several in OUT parameters.", "it returns a set");
    if (FmgrHookIsNeeded(form->oid))
        refuse_translation("Call it from PostgreSQL.", "another extension watches its calls");
}

/* Any other could change what a built-in does while the function runs. */
static bool is_harmless_setting(const char *name) {
    static const char *const harmless[] = {"search_path", "kappa.device_math", "plpgsql.check_asserts", "work_mem",
                                           "jit"};

    for (size_t i = 0; i < lengthof(harmless); i++)
        if (pg_strcasecmp(name, harmless[i]) == 0)
            return true;
    return false;
}

/* Rolling the subtransaction back undoes this. */
static void apply_settings(HeapTuple procedure) {
    NullableDatum settings;
    NullableDatum item;
    ArrayIterator items;

    settings.value = SysCacheGetAttr(PROCOID, procedure, Anum_pg_proc_proconfig, &settings.isnull);
    if (settings.isnull)
        return;
    items = array_create_iterator(DatumGetArrayTypeP(settings.value), 0, NULL);
    while (array_iterate(items, &item.value, &item.isnull)) {
        char *name;
        char *value;

        ParseLongOption(TextDatumGetCString(item.value), &name, &value);
        if (!is_harmless_setting(name))
            refuse_translation("Set that for the session instead.", "it sets %s", name);
    }
    ProcessGUCArray(DatumGetArrayTypeP(settings.value), PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE);
}

static void read_signature(Translation *translation, HeapTuple procedure) {
    Form_pg_proc form = (Form_pg_proc)GETSTRUCT(procedure);
    Routine *routine = translation->routine;
    TupleDesc outputs = form->prorettype == RECORDOID ? build_function_result_tupdesc_t(procedure) : NULL;

    routine->is_strict = form->proisstrict;
    routine->argument_count = form->pronargs;
    for (int i = 0; i < form->pronargs; i++)
        add_variable(translation, form->proargtypes.values[i], -1,
                     variable_collation(translation, form->proargtypes.values[i]));
    routine->result = makeVar(0, 1, form->prorettype, outputs ? BlessTupleDesc(outputs)->tdtypmod : -1, InvalidOid, 0);
    require_routine_type(routine->result->vartype, routine->result->vartypmod);
}

static void translate_function(Translation *translation) {
    HeapTuple procedure = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(translation->routine->oid));

    check_stack_depth();
    if (!procedure)
        elog(ERROR, "cache lookup failed for function %u", translation->routine->oid);
    check_kind((Form_pg_proc)GETSTRUCT(procedure));
    apply_settings(procedure);
    read_signature(translation, procedure);
    if (((Form_pg_proc)GETSTRUCT(procedure))->prolang == SQLlanguageId)
        translate_sql(translation, procedure);
    else
        translate_plpgsql(translation);
    finish_translation(translation);
}

static void translate_as_caller(void *argument) {
    Translation *translation = argument;
    const Caller caller = {translation->routine->oid, callers};

    callers = &caller;
    PG_TRY();
    {
        /* These errors never reach whoever has set a context around this. */
        error_context_stack = NULL;
        translate_function(translation);
    }
    PG_FINALLY();
    { callers = caller.outer; }
    PG_END_TRY();
}

/* PostgreSQL reads a statement only when it gets there, so one that cannot even be read must not fail the caller. */
static void translate_or_refuse(Routine *routine) {
    Translation *translation = start_translation(routine, routine_lookup);
    const ErrorData *error = try_and_roll_back(translate_as_caller, translation);

    if (error) {
        routine->refusal = error->message;
        routine->line = translation->line;
        routine->hint = error->hint ? error->hint : "PostgreSQL raises this error if it gets there, so correct it.";
    }
}

static void catalog_changed(Datum argument, int cache_id, uint32 hash) {
    cache_is_stale = true;
}

/* The fields of a composite type belong to a relation. */
static void relation_changed(Datum argument, Oid relation) {
    cache_is_stale = true;
}

static void forget_entries(void *unused) {
    cache_context = NULL;
    entries = NIL;
}

static void watch_catalogs(void) {
    static const int catalogs[] = {PROCOID, TYPEOID, NAMESPACEOID, OPEROID, CASTSOURCETARGET, AUTHOID, AUTHMEMROLEMEM};
    static bool is_watching;

    if (is_watching)
        return;
    for (size_t i = 0; i < lengthof(catalogs); i++)
        CacheRegisterSyscacheCallback(catalogs[i], catalog_changed, 0);
    CacheRegisterRelcacheCallback(relation_changed, 0);
    is_watching = true;
}

/* A caller that is being translated points to its callees, and a parallel plan could not translate them again. */
static void refresh_cache(void) {
    static MemoryContextCallback on_delete = {forget_entries};

    watch_catalogs();
    if (cache_context && cache_is_stale && !callers && !IsInParallelMode())
        MemoryContextDelete(cache_context);
    if (cache_context)
        return;
    cache_context = AllocSetContextCreate(TopTransactionContext, "kappa routines", ALLOCSET_DEFAULT_SIZES);
    MemoryContextRegisterResetCallback(cache_context, &on_delete);
    cache_is_stale = false;
}

/* What decides the meaning of a function's names and literals, and whether it may run. */
static char *current_environment(void) {
    return psprintf("%u %d %d %d %d %s %s", GetUserId(), kappa_device_math, standard_conforming_strings, DateOrder,
                    IntervalStyle, pg_get_timezone_name(session_timezone), namespace_search_path);
}

static const char *why_not_now(Oid function) {
    int depth = 0;

    for (const Caller *caller = callers; caller; caller = caller->outer, depth++)
        if (caller->oid == function)
            return "it is recursive";
    return depth >= MOST_CALL_DEPTH ? "its calls are nested too deeply"
           : IsInParallelMode()     ? "it cannot be translated during a parallel operation"
                                    : NULL;
}

const Routine *routine_lookup(Oid function, Oid collation) {
    const char *environment;
    const char *obstacle;
    MemoryContext outer;
    Entry *entry;
    ListCell *cell;

    if (!is_routine(function))
        return NULL;
    refresh_cache();
    environment = current_environment();
    foreach (cell, entries) {
        entry = lfirst(cell);
        if (entry->routine.oid == function && entry->routine.collation == collation &&
            strcmp(entry->environment, environment) == 0)
            return &entry->routine;
    }
    obstacle = why_not_now(function);
    outer = MemoryContextSwitchTo(obstacle ? CurrentMemoryContext : cache_context);
    entry = palloc(sizeof(Entry));
    *entry = (Entry){{function, collation, get_func_name(function), ++last_serial}, pstrdup(environment)};
    if (obstacle) {
        entry->routine.refusal = obstacle;
        entry->routine.hint = "Use a loop instead.";
    } else {
        translate_or_refuse(&entry->routine);
        entries = lappend(entries, entry);
    }
    MemoryContextSwitchTo(outer);
    return &entry->routine;
}

const Routine *routine_for_inspection(Oid function) {
    HeapTuple procedure = is_routine(function) ? SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function)) : NULL;
    Form_pg_proc form = procedure ? (Form_pg_proc)GETSTRUCT(procedure) : NULL;
    Oid collation = InvalidOid;
    const Routine *routine;
    int security;
    Oid user;

    if (!form)
        return NULL;
    for (int i = 0; i < form->pronargs && !OidIsValid(collation); i++)
        collation = get_typcollation(form->proargtypes.values[i]);
    GetUserIdAndSecContext(&user, &security);
    if (has_privs_of_role(user, form->proowner))
        SetUserIdAndSecContext(form->proowner, security | SECURITY_RESTRICTED_OPERATION);
    routine = routine_lookup(function, collation);
    SetUserIdAndSecContext(user, security);
    return routine;
}
