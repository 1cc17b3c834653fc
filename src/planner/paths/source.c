#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "port/pg_bitutils.h"

#include "compat.h"
#include "executor/device/inputs.h"
#include "executor/nodes.h"
#include "planner/cache.h"
#include "planner/paths/grouping_map.h"
#include "planner/paths/source.h"
#include "planner/tables.h"
#include "rows/cached.h"
#include "rows/direct/direct.h"

/* Packing a value, as a share of what an operator costs. */
#define PACKING_COST 0.25

/* Pages that the device reads from shared buffers, as a share of what they cost PostgreSQL. */
#define DIRECT_SCAN_COST 0.25

/* A scan's expressions, in the terms of the table or of one of its members. */
typedef struct Wanted {
    List *columns;
    List *taken;   /* conditions */
    List *unbound; /* as in a DeviceRelation */
} Wanted;

PathTarget *target_of(PlannerInfo *root, List *expressions) {
    PathTarget *target = create_empty_pathtarget();

    target->exprs = expressions;
    return set_pathtarget_cost_width(root, target);
}

static void add_packing_cost(Path *path, double share) {
    path->total_cost += share * path->rows * list_length(path->pathtarget->exprs) * cpu_operator_cost * PACKING_COST;
}

/* A table that does not fit shared buffers is read from disk, and so by PostgreSQL. */
static bool expects_direct_scan(const RelOptInfo *rel, List *columns, double uncached) {
    ListCell *cell;

    if (rel->pages > (BlockNumber)NBuffers || !direct_scan_is_wanted((BlockNumber)(uncached * rel->pages)))
        return false;
    foreach (cell, columns)
        if (!may_be_cached(lfirst(cell)))
            return false;
    return true;
}

/* A scan takes its conditions from its rel, so this one gets a copy of the rel without those that the device has. */
static Path *table_path(PlannerInfo *root, const RelOptInfo *original, Wanted wanted, bool is_partial) {
    RelOptInfo *rel = memcpy(palloc(sizeof(RelOptInfo)), original, sizeof(RelOptInfo));
    int workers = is_partial ? compute_parallel_worker(rel, rel->pages, -1, max_parallel_workers_per_gather) : 0;
    double cached = 0;
    double direct = 0; /* both are shares of the pages */
    double heap_work;  /* as a share of reading them all in PostgreSQL */
    ListCell *cell;
    Path *path;

    if (is_partial && (!rel->consider_parallel || workers == 0))
        return NULL;
    rel->baserestrictinfo = NIL;
    foreach (cell, original->baserestrictinfo)
        if (!list_member(wanted.taken, lfirst_node(RestrictInfo, cell)->clause))
            rel->baserestrictinfo = lappend(rel->baserestrictinfo, lfirst(cell));
    cost_qual_eval(&rel->baserestrictcost, rel->baserestrictinfo, root);
    rel->rows = clamp_row_est(rel->tuples * clauselist_selectivity(root, rel->baserestrictinfo, 0, JOIN_INNER, NULL));
    rel->reltarget = target_of(root, wanted.columns);
    if (!extract_actual_clauses(rel->baserestrictinfo, false)) {
        cached = cached_share(rel, root->simple_rte_array[rel->relid]->relid, wanted.columns);
        direct = expects_direct_scan(rel, wanted.columns, 1 - cached) ? 1 - cached : 0;
    }
    heap_work = 1 - cached - direct + direct * DIRECT_SCAN_COST;
    path = scan_path_at_share(root, rel, workers, heap_work + cached * cached_cost());
    add_packing_cost(path, heap_work);
    return path;
}

/* Each member computes the columns itself, so that it can still be read a page at a time, or from the cache. */
static Path *scan_path(PlannerInfo *root, RelOptInfo *rel, Wanted wanted, bool is_partial) {
    List *members = NIL;
    int workers = 0;
    ListCell *cell;
    Path *path;

    if (!root->simple_rte_array[rel->relid]->inh)
        return table_path(root, rel, wanted, is_partial);
    foreach (cell, live_members(root, rel)) {
        AppendRelInfo *member = lfirst(cell);
        Wanted own = {for_member(root, wanted.columns, member), for_member(root, wanted.taken, member), wanted.unbound};

        if (!(path = scan_path(root,
                               rel_without_parameters(root, root->simple_rel_array[member->child_relid], own.unbound),
                               own, is_partial)))
            return NULL;
        members = lappend(members, path);
        workers = Max(workers, path->parallel_workers);
    }
    if (is_partial && enable_parallel_append)
        workers = Min(Max(workers, pg_leftmost_one_pos32(list_length(members)) + 1), max_parallel_workers_per_gather);
    path = (Path *)create_append_path(root, rel, is_partial ? NIL : members, is_partial ? members : NIL, NIL, NULL,
                                      workers, is_partial && enable_parallel_append, -1);
    path->pathtarget = target_of(root, wanted.columns);
    return path;
}

Path *heap_scan_path(const DeviceRelation *scan, List *columns, List *skipped) {
    return scan_path(scan->root, scan->rel, (Wanted){columns, extract_actual_clauses(skipped, false)}, false);
}

Cost reading_cost(const DeviceRelation *scan) {
    RelOptInfo *rel = scan->rel;
    Wanted wanted = {rel->reltarget->exprs, extract_actual_clauses(rel->baserestrictinfo, false)};
    Path *shared = rel->partial_pathlist ? scan_path(scan->root, rel, wanted, true) : NULL;

    return (shared ? shared : scan_path(scan->root, rel, wanted, false))->total_cost;
}

static Path *rows_path(const Chain *chain) {
    Path *input = readable_path(chain->source);
    PlannerInfo *root = chain->source->root;
    Path *path =
        (Path *)create_projection_path(root, input->parent, input, target_of(root, chain->columns.expressions));

    add_packing_cost(path, 1);
    return path;
}

static Plan *create_pack_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *conditions,
                              List *children) {
    const Chain *chain = linitial(path->custom_private);
    CustomScan *pack = makeNode(CustomScan);
    PackRequest request = source_request(chain->top, chain->columns.passing, linitial(children), root->parse->rtable);

    pack->scan.plan.targetlist = targets;
    pack->scan.plan.lefttree = linitial(children);
    pack->methods = &kappa_pack_methods;
    /* Workers prune partitions by the conditions that the device has taken, so their Gather must pass these. */
    if (chain->taken && root->simple_rte_array[chain->source->rel->relid]->inh)
        pack->custom_exprs = parameters_in((Node *)extract_actual_clauses(chain->taken, false));
    pack->custom_private = pack_private(&request);
    drop_grouping_maps(root);
    return &pack->scan.plan;
}

/* No row comes this way, but the top of a subquery's plan must have that subquery's columns. */
static PathTarget *blank_target(PlannerInfo *root, bool is_subquery) {
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, is_subquery ? root->processed_tlist : NIL)
        columns =
            lappend(columns, makeNullConst(exprType((Node *)lfirst_node(TargetEntry, cell)->expr), -1, InvalidOid));
    return target_of(root, columns);
}

static Path *pack_path(const Chain *chain, Path *input, bool is_partial) {
    static const CustomPathMethods methods = {.CustomName = "KappaPack", .PlanCustomPath = create_pack_plan};
    PlannerInfo *root = chain->source->root;
    CustomPath *pack = makeNode(CustomPath);
    RelOptInfo *rel = makeNode(RelOptInfo);
    double no_rows = 0;

    rel->reloptkind = RELOPT_UPPER_REL;
    rel->reltarget = blank_target(root, chain->subqueries != NIL);
    pack->path = *input;
    NodeSetTag(pack, T_CustomPath);
    pack->path.pathtype = T_CustomScan;
    pack->path.parent = rel;
    pack->path.pathtarget = rel->reltarget;
    pack->path.pathkeys = NIL;
    pack->path.parallel_aware = is_partial;
    pack->path.startup_cost = input->total_cost;
    pack->methods = &methods;
    pack->custom_paths = list_make1(input);
    pack->custom_private = list_make1(memcpy(palloc(sizeof(Chain)), chain, sizeof(Chain)));
    return is_partial ? (Path *)create_gather_path(root, rel, &pack->path, rel->reltarget, NULL, &no_rows)
                      : &pack->path;
}

static Path *cheapest_scan(const Chain *chain, bool may_use_workers) {
    const DeviceRelation *scan = chain->source;
    Wanted wanted = {chain->columns.expressions,
                     extract_actual_clauses(list_concat_copy(chain->taken, scan->deferred), false), scan->unbound};
    Path *alone = pack_path(chain, scan_path(scan->root, scan->rel, wanted, false), false);
    Path *shared =
        may_use_workers && scan->rel->consider_parallel ? scan_path(scan->root, scan->rel, wanted, true) : NULL;

    if (shared)
        shared = pack_path(chain, shared, true);
    return shared && shared->total_cost < alone->total_cost ? shared : alone;
}

/* A subquery's plan must be made and numbered by its own PlannerInfo, which takes a SubqueryScan. finish.c drops it. */
static Path *leave_subquery(const DeviceRelation *subquery, Path *inner, bool is_outermost) {
    SubqueryScanPath *path = makeNode(SubqueryScanPath);

    path->path = *inner;
    NodeSetTag(path, T_SubqueryScanPath);
    path->path.pathtype = T_SubqueryScan;
    path->path.parent = memcpy(palloc(sizeof(RelOptInfo)), subquery->rel, sizeof(RelOptInfo));
    path->path.parent->rtekind = RTE_SUBQUERY;
    path->path.parent->baserestrictinfo = NIL;
    path->path.pathtarget = blank_target(subquery->root, !is_outermost);
    path->subpath = inner;
    return &path->path;
}

Path *source_path(const Chain *chain) {
    const DeviceRelation *source = chain->source;
    const Operator *first = operator_lowest(chain->top);
    /* Workers need the uniforms before their first row. So does a run of several pipelines. */
    bool waits_for_a_row = chain->has_unsafe_uniform && !chain->has_other_pipelines;
    bool may_use_workers = source->root->glob->parallelModeOK && !waits_for_a_row &&
                           !(first->flags & WINDOW_IS_PRESORTED) &&
                           is_parallel_safe(source->root, (Node *)chain->columns.expressions);
    ListCell *cell;
    Path *path;

    if (source->is_partial && !may_use_workers)
        return NULL;
    path = source->kind == RELATION_SCAN ? cheapest_scan(chain, may_use_workers)
                                         : pack_path(chain, rows_path(chain), source->is_partial);
    /* A CTE has been planned already. */
    if (chain->subqueries)
        drop_grouping_maps(source->root);
    foreach (cell, chain->subqueries)
        path = leave_subquery(lfirst(cell), path, !lnext(chain->subqueries, cell));
    return path;
}
