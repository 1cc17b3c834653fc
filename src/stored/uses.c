#include "postgres.h"

#include <ctype.h>

#include "access/transam.h"
#include "catalog/index.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "functions/function.h"
#include "stored/catalog.h"
#include "stored/uses.h"

#define OPERATOR_CHARACTERS "+-*/<>=~!@#%^&|`?"

typedef struct Entry {
    Oid key;
    List *functions;
} Entry;

static struct {
    MemoryContext context;
    HTAB *by_owner;
    HTAB *by_caller; /* the functions that each names itself */
    List *all;
    List *of_domains;
} uses;

static uint64 changes = 1;
static uint64 changes_seen;

static List *add_function(List *functions, Oid function) {
    Oid language = function >= FirstNormalObjectId ? language_of(function) : InvalidOid;

    return !OidIsValid(language) || language == ClanguageId ? functions : list_append_unique_oid(functions, function);
}

/* Of any schema and signature. */
static List *add_namesakes(List *functions, const char *name, bool is_operator) {
    CatCList *found = SearchSysCacheList1(is_operator ? OPERNAMENSP : PROCNAMEARGSNSP, CStringGetDatum(name));

    for (int i = 0; i < found->n_members; i++) {
        void *row = GETSTRUCT(&found->members[i]->tuple);

        functions = add_function(functions, is_operator ? ((Form_pg_operator)row)->oprcode : ((Form_pg_proc)row)->oid);
    }
    ReleaseSysCacheList(found);
    return functions;
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_' || IS_HIGHBIT_SET(c);
}

/* PostgreSQL records nothing of a body that is a string. So any word in it, in whatever language, may be a call. */
static List *add_named_functions(List *functions, const char *source) {
    for (const char *at = source; *at;) {
        int length = (int)strspn(at, OPERATOR_CHARACTERS);
        int quoted = *at == '"' ? (int)strcspn(at + 1, "\"") : 0;

        if (quoted > 0 && quoted < NAMEDATALEN)
            functions = add_namesakes(functions, pnstrdup(at + 1, quoted), false);
        if (length > 0 && length < NAMEDATALEN)
            functions = add_namesakes(functions, pnstrdup(at, length), true);
        if (length == 0 && is_word_character(*at)) {
            while (is_word_character(at[length]) || at[length] == '$')
                length++;
            functions = add_namesakes(functions, downcase_truncate_identifier(at, length, false), false);
        }
        at += Max(length, 1);
    }
    return functions;
}

static List *find_callees(Oid function) {
    HeapTuple procedure = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
    List *called = referenced_by(ProcedureRelationId, function, ProcedureRelationId);
    List *operators = referenced_by(ProcedureRelationId, function, OperatorRelationId);
    List *callees = NIL;
    ListCell *cell;
    bool is_null;

    if (!HeapTupleIsValid(procedure) || function_is_cuda(function))
        return NIL;
    foreach (cell, called)
        callees = add_function(callees, lfirst_oid(cell));
    foreach (cell, operators)
        callees = add_function(callees, get_opcode(lfirst_oid(cell)));
    return add_named_functions(callees,
                               TextDatumGetCString(SysCacheGetAttr(PROCOID, procedure, Anum_pg_proc_prosrc, &is_null)));
}

/* Returns the entry's functions, these among them. */
static List *remember(HTAB *table, Oid key, List *functions) {
    MemoryContext outer = MemoryContextSwitchTo(uses.context);
    bool is_known;
    Entry *entry = hash_search(table, &key, HASH_ENTER, &is_known);

    if (!is_known)
        entry->functions = NIL;
    entry->functions = list_concat_unique_oid(entry->functions, functions);
    MemoryContextSwitchTo(outer);
    return entry->functions;
}

static List *add_callees(List *functions) {
    for (int i = 0; i < list_length(functions); i++) {
        Oid caller = list_nth_oid(functions, i);
        Entry *entry = hash_search(uses.by_caller, &caller, HASH_FIND, NULL);

        functions = list_concat_unique_oid(functions, entry ? entry->functions
                                                            : remember(uses.by_caller, caller, find_callees(caller)));
    }
    return functions;
}

typedef enum Relatives { ANCESTORS, DESCENDANTS } Relatives;

/* The table is not locked, and find_all_inheritors would fail if it had just been dropped. */
static List *with_relatives(Oid table, Relatives relatives) {
    Oid index = relatives == ANCESTORS ? InheritsRelidSeqnoIndexId : InheritsParentIndexId;
    AttrNumber column = relatives == ANCESTORS ? Anum_pg_inherits_inhrelid : Anum_pg_inherits_inhparent;
    List *tables = list_make1_oid(table);

    for (int i = 0; i < list_length(tables); i++) {
        List *rows = catalog_rows(InheritsRelationId, index, column, list_nth_oid(tables, i));
        ListCell *cell;

        foreach (cell, rows) {
            Form_pg_inherits link = (Form_pg_inherits)GETSTRUCT((HeapTuple)lfirst(cell));

            tables = lappend_oid(tables, relatives == ANCESTORS ? link->inhparent : link->inhrelid);
        }
    }
    return tables;
}

/* The table or domain whose stored expression this is, or InvalidOid if the dependent is something else. */
static Oid owner_of(Form_pg_depend dependency, bool *is_domain) {
    HeapTuple tuple;

    if (dependency->classid == RelationRelationId) {
        Oid table = IndexGetRelation(dependency->objid, true);

        return OidIsValid(table) ? table : dependency->objid;
    }
    if (dependency->classid == AttrDefaultRelationId) {
        ObjectAddress column = GetAttrDefaultColumnAddress(dependency->objid);

        tuple = SearchSysCacheCopyAttNum(column.objectId, (int16)column.objectSubId);
        return tuple && ((Form_pg_attribute)GETSTRUCT(tuple))->attgenerated ? column.objectId : InvalidOid;
    }
    if (dependency->classid == ConstraintRelationId &&
        (tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(dependency->objid)))) {
        Form_pg_constraint constraint = (Form_pg_constraint)GETSTRUCT(tuple);

        *is_domain = OidIsValid(constraint->contypid);
        return *is_domain ? constraint->contypid : constraint->conrelid;
    }
    return InvalidOid;
}

static void note_dependency(Form_pg_depend dependency) {
    Oid called = dependency->refclassid == OperatorRelationId ? get_opcode(dependency->refobjid) : dependency->refobjid;
    bool is_domain = false;
    Oid owner = owner_of(dependency, &is_domain);
    List *functions = OidIsValid(owner) ? add_callees(add_function(NIL, called)) : NIL;
    MemoryContext outer;
    List *owners;
    ListCell *cell;

    if (functions == NIL)
        return;
    owners = is_domain ? list_make1_oid(owner) : with_relatives(owner, ANCESTORS);
    /* A row that is written straight to a partition is checked against the key of the table above. */
    if (owner == dependency->objid)
        owners = list_concat(owners, with_relatives(owner, DESCENDANTS));
    foreach (cell, owners)
        remember(uses.by_owner, lfirst_oid(cell), functions);
    outer = MemoryContextSwitchTo(uses.context);
    uses.all = list_concat_unique_oid(uses.all, functions);
    if (is_domain)
        uses.of_domains = list_concat_unique_oid(uses.of_domains, functions);
    MemoryContextSwitchTo(outer);
}

static void catalog_changed(Datum argument, int cache_id, uint32 hash) {
    changes++;
}

static void create_cache(void) {
    /* Unlike the relation cache, these are left alone by VACUUM and ANALYZE. Inheritance changes pg_attribute. */
    static const int watched[] = {INDEXRELID, CONSTROID, PARTRELID, ATTNUM, PROCOID, OPEROID};

    uses.context = AllocSetContextCreate(TopMemoryContext, "kappa stored functions", ALLOCSET_SMALL_SIZES);
    for (size_t i = 0; i < lengthof(watched); i++)
        CacheRegisterSyscacheCallback(watched[i], catalog_changed, 0);
}

static void read_uses(void) {
    HASHCTL options = {.keysize = sizeof(Oid), .entrysize = sizeof(Entry), .hcxt = uses.context};
    MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "kappa dependencies", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    List *dependencies = NIL;
    ListCell *cell;

    MemoryContextReset(uses.context);
    uses.all = uses.of_domains = NIL;
    uses.by_owner = hash_create("kappa owners", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    uses.by_caller = hash_create("kappa callers", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    if (database_has_kappa())
        dependencies = list_concat(dependencies_on(ProcedureRelationId, InvalidOid),
                                   dependencies_on(OperatorRelationId, InvalidOid));
    foreach (cell, dependencies)
        note_dependency(lfirst(cell));
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}

static void refresh(void) {
    uint64 changes_before = changes;

    if (changes_seen == changes)
        return;
    if (!uses.context)
        create_cache();
    read_uses();
    changes_seen = changes_before;
}

pg_attribute_hot bool has_stored_functions(void) {
    refresh();
    return uses.all != NIL;
}

List *all_stored_functions(void) {
    refresh();
    return list_copy(uses.all);
}

List *domain_functions(void) {
    refresh();
    return list_copy(uses.of_domains);
}

List *stored_functions_of(List *owners) {
    List *functions = NIL;
    ListCell *cell;

    refresh();
    foreach (cell, owners) {
        const Entry *entry = hash_search(uses.by_owner, &lfirst_oid(cell), HASH_FIND, NULL);

        if (entry)
            functions = list_concat_unique_oid(functions, entry->functions);
    }
    return functions;
}

List *with_callees(List *functions) {
    List *own = NIL;
    ListCell *cell;

    refresh();
    foreach (cell, functions)
        own = add_function(own, lfirst_oid(cell));
    return add_callees(own);
}
