/* The device has other costs than PostgreSQL, and no use for order or indexes, so it picks a tree of joins of its own.
 */
#include "postgres.h"

#include <float.h>

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "utils/hsearch.h"

#include "planner/chain/as_of.h"
#include "planner/chain/join.h"
#include "planner/paths/as_of.h"
#include "planner/paths/costs.h"
#include "planner/paths/device_path.h"
#include "planner/paths/first_rows.h"
#include "planner/paths/grouping.h"
#include "planner/paths/join.h"
#include "planner/paths/late_conditions.h"
#include "planner/paths/offload.h"
#include "planner/paths/source.h"
#include "settings.h"

#define PARTNER_COST 0.5
#define FEARED_PARTNERS 50

typedef struct Choice {
    RelOptInfo *rel;
    List *ways;
    const DeviceRelation *best; /* NULL until it is asked for */
} Choice;

typedef struct Search {
    PlannerInfo *root;
    bool is_plain;
    HTAB *choices;
    Cost operation_cost;
    bool has_refused; /* a condition that the device cannot evaluate */
} Search;

static Choice *choice_for(const Search *search, RelOptInfo *rel) {
    bool is_known;
    Choice *choice = hash_search(search->choices, &rel, HASH_ENTER, &is_known);

    if (!is_known)
        *choice = (Choice){rel};
    return choice;
}

static bool can_evaluate(Search *search, List *restrictions) {
    ListCell *cell;

    foreach (cell, restrictions) {
        RestrictInfo *condition = lfirst(cell);

        /* A pseudoconstant keeps PostgreSQL from running the sides at all. */
        if (condition->pseudoconstant || !is_device_condition(search->root, condition)) {
            search->has_refused = true;
            return false;
        }
    }
    return true;
}

static DeviceRelation *with_cost(const DeviceRelation *relation, Cost cost) {
    DeviceRelation *copy = relation_create(*relation);

    copy->cost = cost;
    return copy;
}

/* What PostgreSQL makes of the rel, and the packing of that. */
static const DeviceRelation *as_rows(const Search *search, RelOptInfo *rel) {
    Path *path = rel->cheapest_total_path;

    return with_cost(relation_of_path(search->root, path, false), path->total_cost + rel->rows * cpu_tuple_cost);
}

/* A subquery's own device plan pays for starting a run. As a side of a join it does not. */
static Cost cost_within_run(const DeviceRelation *side) {
    Cost cost = side->rel->cheapest_total_path->total_cost;

    return relation_has(side, RELATION_AGGREGATE) ? Max(cost - START_COST, 0) : cost;
}

/* For a rel that the search started from. An index may beat even the cache. */
static const DeviceRelation *best_source(const Search *search, RelOptInfo *rel) {
    List *relations = relations_of(search->root, rel);
    const DeviceRelation *direct = linitial(relations);
    const DeviceRelation *rows = as_rows(search, rel);
    bool has_index = list_length(relations) > 1 && !IsA(rel->cheapest_total_path, CustomPath);
    Cost cost;

    if (direct->kind == RELATION_JOIN)
        return direct;
    if ((direct->kind == RELATION_SUBQUERY || direct->kind == RELATION_UNION) && stays_on_device(direct))
        return with_cost(direct, cost_within_run(direct));
    if (direct->kind != RELATION_SCAN || has_late_conditions(rel->cheapest_total_path))
        return rows;
    cost = reading_cost(direct) +
           rel->tuples * rel->baserestrictcost.per_tuple * search->operation_cost / Max(cpu_operator_cost, DBL_MIN);
    return has_index && kappa_offload != OFFLOAD_ALWAYS && (rows->cost < cost || rel->pages == 0)
               ? rows
               : with_cost(direct, cost);
}

/* One thread finds all the partners of a row. A join's rows may be far more than expected, and share a few keys. */
static Cost fan_out_cost(const DeviceRelation *join) {
    if (join->as_of_tests || join->join_type == JOIN_SEMI || join->join_type == JOIN_ANTI)
        return 0;
    return PARTNER_COST * (Max(join->rows / Max(join->input->rows, 1) - 1, 0) +
                           (join->build->kind == RELATION_JOIN ? FEARED_PARTNERS : 0));
}

static const DeviceRelation *best_relation(Search *search, RelOptInfo *rel);

/* NULL if the device cannot make the rel in any way. */
static const DeviceRelation *best_join(Search *search, RelOptInfo *rel) {
    DeviceRelation best = {0};
    ListCell *cell;

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    foreach (cell, choice_for(search, rel)->ways) {
        const JoinWay *way = lfirst(cell);
        DeviceRelation join = {RELATION_JOIN,     search->root,           rel,
                               .rows = rel->rows, .join_type = way->type, .restrictions = way->restrictions};

        if (!can_evaluate(search, way->restrictions))
            continue;
        join.input = best_relation(search, way->probe);
        if (way->build->lateral_relids && !complete_as_of(&join, way->build))
            continue;
        if (!join.as_of_tests) {
            join.build = best_relation(search, way->build);
            join.rows = join_rows(&join);
        }
        join.cost = join.input->cost + join.build->cost + JOIN_START_COST +
                    (join.as_of_tests ? as_of_operations : join_operations)(&join) * search->operation_cost +
                    fan_out_cost(&join);
        if (!best.rel || join.cost < best.cost)
            best = join;
    }
    return best.rel ? relation_create(best) : NULL;
}

static const DeviceRelation *best_relation(Search *search, RelOptInfo *rel) {
    Choice *choice = choice_for(search, rel);

    if (!choice->best && !choice->ways) {
        choice->best = best_source(search, rel);
    } else if (!choice->best) {
        const DeviceRelation *join = best_join(search, rel);
        const DeviceRelation *rows = as_rows(search, rel);

        /* Under `always`, PostgreSQL's join is the last resort. */
        if (kappa_offload == OFFLOAD_ALWAYS)
            choice->best = join ? join : with_cost(rows, rows->cost + disable_cost);
        else
            choice->best = join && join->cost < rows->cost ? join : rows;
    }
    return choice->best;
}

static void offer_download(const DeviceRelation *join) {
    PlannerInfo *root = join->root;
    const DeviceRelation *first = is_aggregated(root->parse) ? NULL : first_rows_of(join);
    const DeviceRelation *all = join->as_of_tests ? projection_of(join, join->rel) : join;
    PathRequest request = {first && is_computed_above_join(root, linitial(first->keys), true) ? first : all, join->rel,
                           join->rel->reltarget, .is_plain = true};
    Chain chain = request_chain(&request);
    bool stops_early = !is_aggregated(root->parse) && !root->parse->sortClause;
    const char *refusal = chain.refusal ? chain.refusal : plain_refusal(root, join->rel, &chain, stops_early);
    Path *fallback = refusal ? NULL : gathered_fallback(root, join->rel);

    if (refusal)
        note_not_offloaded(root, refusal);
    if (fallback) {
        add_plain_path(root, join->rel, device_path(&request, &chain, fallback));
        set_cheapest(join->rel);
    }
}

pg_attribute_hot void add_join_path(PlannerInfo *root, RelOptInfo *joined, List *ways) {
    HASHCTL table = {.keysize = sizeof(RelOptInfo *), .entrysize = sizeof(Choice), .hcxt = CurrentMemoryContext};
    Search search = {root};
    const DeviceRelation *join;
    ListCell *cell;

    if (IS_DUMMY_REL(joined) || root->rowMarks || !may_offload(root, joined))
        return;
    search.is_plain = !query_calls_cuda(root, false);
    search.operation_cost = operation_cost(true);
    search.choices = hash_create("kappa joins", 32, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    foreach (cell, ways) {
        Choice *choice = choice_for(&search, ((JoinWay *)lfirst(cell))->joined);

        choice->ways = lappend(choice->ways, lfirst(cell));
    }
    join = best_join(&search, joined);
    hash_destroy(search.choices);
    if (search.has_refused)
        note_not_offloaded(root, "PostgreSQL must evaluate a condition of a join");
    if (!join)
        return;
    relation_keep(join);
    /* An aggregation on the device takes the join, and a path that downloads it would only slow the fallback. */
    if (search.is_plain && bms_is_subset(root->all_baserels, joined->relids) && may_return_rows(root) &&
        !is_aggregated_on_device(root))
        offer_download(join);
}
