#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_proc.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "stored/catalog.h"
#include "ddl/commands.h"
#include "ddl/definition.h"
#include "ddl/materialized.h"
#include "ddl/renames.h"

/* The rules, functions and policies that the running command has stored. */
typedef struct Stored {
    MemoryContext context;
    List *addresses;
} Stored;

static Stored *stored;

static ProcessUtility_hook_type next_process_utility;

void note_stored_object(Oid class, Oid object, bool is_new) {
    if (stored && may_be_definition(class) && (is_new || class == PolicyRelationId)) {
        MemoryContext outer = MemoryContextSwitchTo(stored->context);

        stored->addresses = add_address(stored->addresses, class, object);
        MemoryContextSwitchTo(outer);
    }
}

/* A restore must take what kappa 0.1 dumped, and has no search_path to tell what that text meant. */
static void bind_new(Definition *definition) {
    const char *search_path = users_search_path();

    if (check_function_bodies)
        definition_bind(definition);
    else if (!definition_try_to_bind(definition, search_path))
        return;
    if (definition->is_rewritten && (check_function_bodies || search_path))
        definition_save(definition);
    bindings_record_dependencies(&definition->bindings, &definition->address);
}

static void finish_storing(List *addresses) {
    ListCell *cell;

    foreach (cell, addresses) {
        const ObjectAddress *at = lfirst(cell);
        Definition *definition;

        CommandCounterIncrement();
        if (at->classId == ProcedureRelationId)
            record_pragma_types(at->objectId);
        if ((definition = definition_load(at->classId, at->objectId)))
            bind_new(definition);
        CommandCounterIncrement();
        if (check_function_bodies)
            materialized_check(at->classId, at->objectId);
    }
}

/* From PostgreSQL 17 on, the command itself runs the stored query, with only pg_catalog on the search_path. */
static pg_noinline PlannedStmt *with_bound_query(PlannedStmt *statement) {
    const CreateTableAsStmt *command = (const CreateTableAsStmt *)statement->utilityStmt;
    Bindings bindings = {0};

    if (!IsA(command, CreateTableAsStmt) || !command->into->viewQuery || command->into->skipData)
        return statement;
    statement = copyObject(statement);
    bindings_read(&bindings, (Node *)((CreateTableAsStmt *)statement->utilityStmt)->into->viewQuery);
    bindings_write(&bindings);
    return statement;
}

static bool may_store_definition(const Node *command) {
    return IsA(command, ViewStmt) || IsA(command, RuleStmt) || IsA(command, CreateTableAsStmt) ||
           IsA(command, ExplainStmt) || IsA(command, CreateFunctionStmt) || IsA(command, CreatePolicyStmt) ||
           IsA(command, AlterPolicyStmt);
}

static void process_utility(PlannedStmt *statement, const char *text, bool is_read_only, ProcessUtilityContext context,
                            ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
                            QueryCompletion *completion) {
    Node *command = statement->utilityStmt;
    bool is_storing = may_store_definition(command) && database_has_kappa();
    Renaming *renaming = XactReadOnly ? NULL : renaming_begin(command);
    Stored *own = is_storing ? palloc0(sizeof(Stored)) : NULL;
    PlannedStmt *volatile prepared = is_storing ? with_bound_query(statement) : statement;
    Stored *outer = stored;

    if (IsA(command, RefreshMatViewStmt) && !XactReadOnly && database_has_kappa())
        materialized_prepare_refresh((RefreshMatViewStmt *)command);
    if (own)
        own->context = CurrentMemoryContext;
    stored = own;
    PG_TRY();
    { next_process_utility(prepared, text, is_read_only, context, parameters, environment, destination, completion); }
    PG_FINALLY();
    { stored = outer; }
    PG_END_TRY();
    if (own)
        finish_storing(own->addresses);
    if (renaming)
        renaming_finish(renaming);
}

void stored_commands_init(void) {
    next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
}

/* For the upgrade from 0.1. It leaves the texts alone, since it can only guess the search_path that they are run with.
 */
PG_FUNCTION_INFO_V1(kappa_record_dependencies);
Datum kappa_record_dependencies(PG_FUNCTION_ARGS) {
    List *functions = table_functions();
    List *addresses = definitions_list();
    ListCell *cell;

    foreach (cell, functions)
        record_pragma_types(lfirst_oid(cell));
    foreach (cell, addresses) {
        const ObjectAddress *at = lfirst(cell);
        Definition *definition = definition_load(at->classId, at->objectId);

        if (definition_try_to_bind(definition, NULL))
            bindings_record_dependencies(&definition->bindings, at);
        else
            ereport(
                WARNING, errmsg("could not resolve the names in an input of %s", definition_describe(definition)),
                errdetail("It works as before, but a materialized view that runs it cannot be restored from a dump."),
                errhint("Create it again, under the search_path that it is used with."));
    }
    PG_RETURN_VOID();
}
