#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "functions/function.h"
#include "functions/rollback.h"
#include "stored/catalog.h"
#include "ddl/definition.h"
#include "ddl/renames.h"

typedef struct PragmaTypes {
    Oid function;
    List *types; /* those that are not built in */
} PragmaTypes;

struct Renaming {
    List *relations; /* that are renamed, or have a column renamed; NIL if it is something else */
    List *row_types; /* theirs, and arrays of those */
    List *definitions;
    List *pragmas;
};

static void read_pragma_types(void *argument) {
    PragmaTypes *pragmas = argument;
    List *arguments = function_lookup(pragmas->function)->arguments;

    for (int i = 0; i < list_length(arguments); i++) {
        ListCell *cell;

        foreach (cell, ((const KappaValue *)list_nth(arguments, i))->columns)
            if (((const KappaValue *)lfirst(cell))->type->oid >= FirstNormalObjectId)
                pragmas->types = lappend_oid(pragmas->types, ((const KappaValue *)lfirst(cell))->type->oid);
    }
}

/* NIL also for a function that cannot be read: a restore checks no bodies. */
static List *pragma_types(Oid function) {
    PragmaTypes pragmas = {function};

    if (!function_is_cuda(function) || !get_func_retset(function) || try_and_roll_back(read_pragma_types, &pragmas))
        return NIL;
    return pragmas.types;
}

void record_pragma_types(Oid function) {
    List *types = pragma_types(function);
    ObjectAddress user;
    ObjectAddress type;
    ListCell *cell;

    ObjectAddressSet(user, ProcedureRelationId, function);
    foreach (cell, types) {
        ObjectAddressSet(type, TypeRelationId, lfirst_oid(cell));
        recordDependencyOn(&user, &type, DEPENDENCY_NORMAL);
    }
}

List *table_functions(void) {
    List *constructors = input_constructors();
    List *dependencies =
        constructors ? dependencies_on(TypeRelationId, get_func_rettype(linitial_oid(constructors))) : NIL;
    List *functions = NIL;
    ListCell *cell;

    foreach (cell, dependencies)
        if (((Form_pg_depend)lfirst(cell))->classid == ProcedureRelationId)
            functions = list_append_unique_oid(functions, ((Form_pg_depend)lfirst(cell))->objid);
    return functions;
}

static bool can_be_named(ObjectType type) {
    switch (type) {
    case OBJECT_AGGREGATE:
    case OBJECT_ATTRIBUTE:
    case OBJECT_COLLATION:
    case OBJECT_COLUMN:
    case OBJECT_DOMAIN:
    case OBJECT_EXTENSION:
    case OBJECT_FOREIGN_TABLE:
    case OBJECT_FUNCTION:
    case OBJECT_MATVIEW:
    case OBJECT_OPERATOR:
    case OBJECT_ROUTINE:
    case OBJECT_SCHEMA:
    case OBJECT_SEQUENCE:
    case OBJECT_TABLE:
    case OBJECT_TSCONFIGURATION:
    case OBJECT_TSDICTIONARY:
    case OBJECT_TYPE:
    case OBJECT_VIEW:
        return true;
    default:
        return false;
    }
}

static bool is_renaming(const Node *command, RangeVar **relation) {
    if (IsA(command, RenameStmt)) {
        *relation = ((const RenameStmt *)command)->relation;
        return can_be_named(((const RenameStmt *)command)->renameType);
    }
    if (IsA(command, AlterObjectSchemaStmt)) {
        *relation = ((const AlterObjectSchemaStmt *)command)->relation;
        return can_be_named(((const AlterObjectSchemaStmt *)command)->objectType);
    }
    return IsA(command, AlterEnumStmt) && ((const AlterEnumStmt *)command)->oldVal;
}

/* Reading a definition waits for locks on all its tables, which the rename of some other table should not. */
static bool may_be_affected(const Renaming *renaming, Oid class, Oid object) {
    return !renaming->relations ||
           have_common_oid(referenced_by(class, object, RelationRelationId), renaming->relations) ||
           have_common_oid(referenced_by(class, object, TypeRelationId), renaming->row_types);
}

/* Takes the command's lock early, so that no view on the relation is made in between. */
static void note_relation(Renaming *renaming, const RangeVar *name) {
    Oid relation =
        RangeVarGetRelidExtended(name, AccessExclusiveLock, RVR_MISSING_OK, RangeVarCallbackOwnsRelation, NULL);
    ListCell *cell;

    /* A composite type's attribute is also a column of the tables of that type. */
    if (get_rel_relkind(relation) == RELKIND_COMPOSITE_TYPE)
        return;
    renaming->relations = OidIsValid(relation) ? find_all_inheritors(relation, NoLock, NULL) : list_make1_oid(relation);
    foreach (cell, renaming->relations) {
        Oid type = get_rel_type_id(lfirst_oid(cell));

        renaming->row_types = lappend_oid(lappend_oid(renaming->row_types, type), get_array_type(type));
    }
}

static void read_definitions(Renaming *renaming) {
    List *addresses = definitions_list();
    ListCell *cell;

    foreach (cell, addresses) {
        const ObjectAddress *at = lfirst(cell);
        Definition *definition =
            may_be_affected(renaming, at->classId, at->objectId) ? definition_load(at->classId, at->objectId) : NULL;

        /* Only its owner may settle what an unbound definition means. */
        if (definition && definition_try_to_bind(definition, NULL) &&
            (!definition->needs_search_path || has_privs_of_role(GetUserId(), definition->owner)))
            renaming->definitions = lappend(renaming->definitions, definition);
    }
}

static void read_pragmas(Renaming *renaming) {
    List *functions = table_functions();
    ListCell *cell;

    foreach (cell, functions) {
        PragmaTypes *pragmas = palloc0(sizeof(PragmaTypes));

        pragmas->function = lfirst_oid(cell);
        /* Each depends on one type, kappa.input. */
        if (list_length(referenced_by(ProcedureRelationId, pragmas->function, TypeRelationId)) > 1 &&
            may_be_affected(renaming, ProcedureRelationId, pragmas->function))
            pragmas->types = pragma_types(pragmas->function);
        if (pragmas->types)
            renaming->pragmas = lappend(renaming->pragmas, pragmas);
    }
}

Renaming *renaming_begin(Node *command) {
    RangeVar *relation = NULL;
    Renaming *renaming;

    if (!is_renaming(command, &relation) || !database_has_kappa())
        return NULL;
    renaming = palloc0(sizeof(Renaming));
    if (relation)
        note_relation(renaming, relation);
    read_definitions(renaming);
    read_pragmas(renaming);
    return renaming;
}

static void follow(const Definition *definition) {
    Definition *saved;

    if (!bindings_write(&definition->bindings))
        return;
    if (!definition_save(definition))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("a definition that uses this name was changed meanwhile"), errhint("Try again."));
    saved = definition_load(definition->address.classId, definition->address.objectId);
    if (!definition_try_to_bind(saved, NULL))
        ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                errmsg("an input in %s cannot follow the new name", definition_describe(definition)),
                errhint("Drop it first, and create it again afterwards."));
    if (saved->is_rewritten)
        definition_save(saved);
}

void renaming_finish(const Renaming *renaming) {
    ListCell *cell;

    CommandCounterIncrement();
    foreach (cell, renaming->pragmas) {
        const PragmaTypes *before = lfirst(cell);

        if (!equal(pragma_types(before->function), before->types))
            ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                    errmsg("function %s would no longer find a type that its input pragma names",
                           format_procedure(before->function)),
                    errhint("First change the pragma, or drop the function. A type without a schema is looked for in "
                            "the function's."));
    }
    foreach (cell, renaming->definitions)
        follow(lfirst(cell));
}
