/* The path that becomes a KappaPlan. */
#ifndef KAPPA_DEVICE_PATH_H
#define KAPPA_DEVICE_PATH_H

#include "planner/chain/operators.h"
#include "planner/chain/ways.h"

typedef struct PathRequest {
    const DeviceRelation *relation;
    RelOptInfo *rel;
    PathTarget *target;
    List *unread; /* of the target's expressions: those that nothing looks at, which may be NULL */
    List *states; /* of an aggregation: Aggrefs that ask for the states of its calls, if the target has those instead */
    List *pathkeys;
    List *empty_row; /* Expr: for each label, in each row that an empty input gives */
    bool is_plain;
    bool is_partial;        /* as in PLAN_IS_PARTIAL */
    bool has_fallback;      /* beside cuda calls: so built-ins that refuse some values can serve */
    bool fallback_finishes; /* as in PLAN_FALLBACK_FINISHES: its target is the chain's labels */
} PathRequest;

/* The chain for the request's target, and for the relation's conditions, which the node applies. */
Chain request_chain(const PathRequest *request);

/*
 * NULL if the source cannot be read as it asks. For plain SQL the fallback gives the same target. Otherwise it comes
 * from this function too, for the same request but for the relation's input, or is NULL. If the device can
 * take over more of a table's scan beside cuda calls, the path has another chain, which does.
 */
Path *device_path(const PathRequest *request, const Chain *chain, Path *fallback);

const DeviceRelation *path_relation(const Path *device_path);

/* The RestrictInfos that PostgreSQL evaluates in the chain's own source, if that is a scan. */
List *conditions_left_in_scan(const Chain *chain);
/* For EXPLAIN; NULL if there are none. */
const char *why_conditions_stay(const Chain *chain);

/* A flat copy, which add_path cannot free; NULL for a kind of path that is no fallback. */
Path *copy_path(const Path *path);
/* Such a copy of the rel's cheapest path in this order; NULL if there is none. */
Path *postgres_fallback(const RelOptInfo *rel, List *pathkeys);

/* The same for a scan or a join, whose partial paths PostgreSQL gathers only after the hooks. */
Path *gathered_fallback(PlannerInfo *root, RelOptInfo *rel);

/* Lets a path for plain SQL compete, or under `always` win. */
void add_plain_path(PlannerInfo *root, RelOptInfo *rel, Path *path);

#endif
