#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "pool/leasing/deadlock.h"

/* Processes are known by the id of their lock group's leader. */
typedef struct Wait {
    int group;
    List *blockers;
    Demand demand; /* in the queue; its count is 0 for a lock's waiter */
    bool may_end;
    bool is_visited;
} Wait;

typedef struct Graph {
    List *waits;
    int *holders; /* of each slot */
    Owner *owners;
} Graph;

static Wait *add_wait(Graph *graph, const PGPROC *process) {
    Wait *wait = palloc0(sizeof(Wait));

    wait->group = leader_of(process);
    graph->waits = lappend(graph->waits, wait);
    return wait;
}

static Wait *find_endless_wait(const Graph *graph, int group) {
    ListCell *cell;

    foreach (cell, graph->waits)
        if (((Wait *)lfirst(cell))->group == group && !((Wait *)lfirst(cell))->may_end)
            return lfirst(cell);
    return NULL;
}

static void read_queue(Graph *graph) {
    dlist_iter iter;

    LWLockAcquire(pool->lock, LW_SHARED);
    for (int i = 0; i < SLOT_COUNT; i++) {
        /* A parked slot can be taken as soon as its engine has answered. */
        graph->holders[i] = pool->slots[i].users > 0 ? pool->slots[i].holder : 0;
        graph->owners[i] = pool->slots[i].owner;
    }
    dlist_foreach (iter, &pool->queue) {
        const Tenant *tenant = dlist_container(Tenant, node, iter.cur);
        Wait *wait = add_wait(graph, &ProcGlobal->allProcs[tenant - pool->tenants]);

        wait->demand = tenant->demand;
        for (int i = 0; i < SLOT_COUNT; i++)
            if (graph->holders[i] != 0 && (tenant->candidates & DEVICE_BIT(slot_device(i))))
                wait->blockers = lappend_int(wait->blockers, graph->holders[i]);
    }
    LWLockRelease(pool->lock);
}

static void read_lock_waits(Graph *graph) {
    for (int i = 0; i < MaxBackends; i++) {
        const PGPROC *process = &ProcGlobal->allProcs[i];
        ArrayType *blockers;
        Wait *wait;

        if (!process->waitLock || find_endless_wait(graph, leader_of(process)))
            continue;
        wait = add_wait(graph, process);
        blockers = DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(wait->group)));
        for (int j = 0; j < ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers)); j++)
            wait->blockers = lappend_int(wait->blockers, ((int32 *)ARR_DATA_PTR(blockers))[j]);
    }
}

static bool is_blocked(const Graph *graph, const Wait *wait) {
    for (int i = 0; wait->demand.count == 0 && i < list_length(wait->blockers); i++)
        if (find_endless_wait(graph, list_nth_int(wait->blockers, i)))
            return true;
    for (int entry = 0; entry < wait->demand.count; entry++) {
        int within_reach = 0;

        for (int i = 0; i < SLOT_COUNT; i++)
            within_reach += slot_is_on(i, wait->demand.entries[entry]) &&
                            ((graph->holders[i] == wait->group && owner_equals(graph->owners[i], wait->demand.owner)) ||
                             !find_endless_wait(graph, graph->holders[i]));
        if (within_reach < demand_repeats(&wait->demand, entry))
            return true;
    }
    return false;
}

/* Whoever waits only for groups that can go on can go on too. */
static void mark_waits_that_may_end(const Graph *graph) {
    for (bool has_changed = true; has_changed;) {
        ListCell *cell;

        has_changed = false;
        foreach (cell, graph->waits) {
            Wait *wait = lfirst(cell);

            if (!wait->may_end && !is_blocked(graph, wait))
                has_changed = wait->may_end = true;
        }
    }
}

static bool leads_to(const Graph *graph, int from, const Wait *target) {
    Wait *wait = find_endless_wait(graph, from);

    if (!wait || wait == target || wait->is_visited)
        return wait == target;
    wait->is_visited = true;
    for (int i = 0; i < list_length(wait->blockers); i++)
        if (leads_to(graph, list_nth_int(wait->blockers, i), target))
            return true;
    return false;
}

/* For a process in the queue: a slot whose holder waits for this process in turn, if none can ever become free. */
int deadlock_find_slot(const Demand *demand) {
    MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "kappa deadlock", ALLOCSET_SMALL_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(context);
    Graph graph = {.holders = palloc(SLOT_COUNT * sizeof(int)), .owners = palloc(SLOT_COUNT * sizeof(Owner))};
    const Wait *own;
    int slot = NO_SLOT;

    read_queue(&graph);
    read_lock_waits(&graph);
    mark_waits_that_may_end(&graph);
    own = find_endless_wait(&graph, leader_of(MyProc));
    for (int i = 0; own && slot == NO_SLOT && i < SLOT_COUNT; i++)
        if ((demand_devices(demand) & DEVICE_BIT(slot_device(i))) && graph.holders[i] != own->group &&
            leads_to(&graph, graph.holders[i], own))
            slot = i;
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(context);
    return slot;
}
