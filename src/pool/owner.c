#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"

#include "pool/owner.h"

/* A cursor reads with the privileges of the role that opened it, whichever role fetches from it. */
typedef struct Executor {
    dlist_node node;
    MemoryContextCallback on_reset;
    const QueryDesc *query;
    Oid role;
} Executor;

Oid executor_role;

static dlist_head executors = DLIST_STATIC_INIT(executors); /* newest first */

Owner owner_now(void) {
    Owner owner = {MyDatabaseId, GetSessionUserId(), GetOuterUserId(), GetUserId()};

    if (executor_role != owner.set_role && executor_role != owner.current_role)
        owner.cursor_role = executor_role;
    return owner;
}

pg_attribute_hot static void forget_executor(void *executor) {
    dlist_delete(&((Executor *)executor)->node);
}

/* For an executor that has just started. */
pg_attribute_hot void owner_note_executor(const QueryDesc *query) {
    Executor *executor = MemoryContextAlloc(query->estate->es_query_cxt, sizeof(Executor));

    *executor = (Executor){.on_reset = {.func = forget_executor, .arg = executor}, .query = query, .role = GetUserId()};
    dlist_push_head(&executors, &executor->node);
    MemoryContextRegisterResetCallback(query->estate->es_query_cxt, &executor->on_reset);
}

pg_attribute_hot Oid owner_of_executor(const QueryDesc *query) {
    dlist_iter iter;

    dlist_foreach (iter, &executors)
        if (dlist_container(Executor, node, iter.cur)->query == query)
            return dlist_container(Executor, node, iter.cur)->role;
    return GetUserId();
}
