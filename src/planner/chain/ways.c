#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"

#include "planner/chain/ways.h"
#include "planner/statement.h"
#include "planner/tables.h"
#include "settings.h"

/* Each arm takes two of a run's steps, and a program. */
#define MOST_ARMS 12

static bool scans_everything(const Path *path) {
    ListCell *cell;

    if (IsA(path, ProjectionPath))
        return scans_everything(((const ProjectionPath *)path)->subpath);
    if (IsA(path, GatherPath))
        return scans_everything(((const GatherPath *)path)->subpath);
    foreach (cell, IsA(path, AppendPath) ? ((const AppendPath *)path)->subpaths : NIL)
        if (!scans_everything(lfirst(cell)))
            return false;
    return IsA(path, AppendPath) || path->pathtype == T_SeqScan;
}

/* Below a subquery or a union only one way is tried, so this leaves to an index what PostgreSQL would. */
static const DeviceRelation *only_way(PlannerInfo *root, RelOptInfo *rel) {
    const DeviceRelation *direct = direct_relation_of(root, rel);
    const Path *path = rel->cheapest_total_path;

    if (!direct || direct->kind != RELATION_SCAN || kappa_offload == OFFLOAD_ALWAYS)
        return direct;
    while (IsA(path, ProjectionPath))
        path = ((const ProjectionPath *)path)->subpath;
    return IsA(path, CustomPath) || scans_everything(path) ? direct : NULL;
}

/* Of the rel that has all the tables of a query level, or all the leaves of its set operation. */
static const DeviceRelation *kept_for_whole(const PlannerInfo *root, RelationKind kind) {
    ListCell *cell;

    foreach (cell, planned_statement()->relations) {
        const DeviceRelation *relation = lfirst(cell);

        if (relation->root == root && relation->kind == kind &&
            bms_is_subset(root->all_baserels, relation->rel->relids))
            return relation;
    }
    return NULL;
}

/* What the query level's select list is computed from. */
static const DeviceRelation *last_relation(PlannerInfo *root) {
    static const UpperRelationKind stages[] = {UPPERREL_DISTINCT, UPPERREL_WINDOW, UPPERREL_GROUP_AGG};
    const Query *query = root->parse;
    int table;

    if ((query->sortClause && !query->hasDistinctOn) || query->limitCount || query->limitOffset ||
        query->hasTargetSRFs || root->rowMarks)
        return NULL;
    if (query->setOperations)
        return kept_for_whole(root, RELATION_ALIAS);
    for (size_t i = 0; i < lengthof(stages); i++)
        if (root->upper_rels[stages[i]])
            return relation_kept_for(root, linitial(root->upper_rels[stages[i]]));
    if (!bms_get_singleton_member(root->all_baserels, &table))
        return root->all_baserels ? kept_for_whole(root, RELATION_JOIN) : NULL;
    return only_way(root, find_base_rel(root, table));
}

/* A CTE has a subroot only if paths/cte.c lets the device read through it. */
static const DeviceRelation *relation_of_subquery(PlannerInfo *root, RelOptInfo *rel) {
    const DeviceRelation *input;

    if (!rel->subroot || root->simple_rte_array[rel->relid]->security_barrier || rel->subplan_params ||
        !(input = last_relation(rel->subroot)))
        return NULL;
    return relation_create((DeviceRelation){RELATION_SUBQUERY, root, rel, input, rel->rows});
}

const DeviceRelation *arm_over(PlannerInfo *root, RelOptInfo *rel, DeviceRelation alias) {
    const DeviceRelation *direct = only_way(root, rel);
    DeviceRelation *rows;

    alias.kind = RELATION_ALIAS;
    alias.root = root;
    alias.rel = rel;
    alias.input = relation_of_path(root, rel->cheapest_total_path, false);
    alias.rows = alias.input->rows;
    rows = relation_create(alias);
    alias.input = direct;
    alias.alternative = rows;
    return direct ? relation_create(alias) : rows;
}

/* The cache has only columns. So where an arm of a UNION ALL selects anything else, the device computes that. */
static bool only_renames_columns(const PlannerInfo *root, const RelOptInfo *rel) {
    ListCell *member;
    ListCell *cell;

    foreach (member, live_members(root, rel))
        foreach (cell, lfirst_node(AppendRelInfo, member)->translated_vars)
            if (lfirst(cell) && !IsA(lfirst(cell), Var))
                return false;
    return true;
}

/* NULL if the device would only take the rows of each arm from PostgreSQL. */
static const DeviceRelation *relation_of_union(PlannerInfo *root, RelOptInfo *rel, List *members) {
    DeviceRelation all = {RELATION_UNION, root, rel, .rows = rel->rows};
    bool has_direct_arm = false;
    ListCell *cell;

    foreach (cell, members) {
        AppendRelInfo *member = lfirst(cell);
        RelOptInfo *child = root->simple_rel_array[member->child_relid];

        if (child->lateral_relids || !child->cheapest_total_path)
            return NULL;
        /* PostgreSQL drops other empty arms itself. */
        if (list_member_ptr(planned_statement()->empty_levels, child->subroot))
            continue;
        all.arms = lappend(all.arms, (void *)arm_over(root, child, (DeviceRelation){.member = member}));
        has_direct_arm |= ((const DeviceRelation *)llast(all.arms))->alternative != NULL;
    }
    return has_direct_arm ? relation_create(all) : NULL;
}

const DeviceRelation *direct_relation_of(PlannerInfo *root, RelOptInfo *rel) {
    const DeviceRelation *direct = relation_kept_for(root, rel);
    const RangeTblEntry *entry;
    List *members;

    check_stack_depth();
    if (direct || root->parse->hasTargetSRFs || !IS_SIMPLE_REL(rel) || rel->lateral_relids || IS_DUMMY_REL(rel))
        return direct;
    entry = root->simple_rte_array[rel->relid];
    direct = relation_of_scan(root, rel);
    if (entry->rtekind == RTE_RELATION)
        return direct;
    if (!entry->inh)
        return relation_of_subquery(root, rel);
    members = live_members(root, rel);
    if (list_length(members) > MOST_ARMS || (direct && only_renames_columns(root, rel)))
        return direct;
    return relation_of_union(root, rel, members);
}

List *relations_of(PlannerInfo *root, RelOptInfo *rel) {
    const DeviceRelation *direct = direct_relation_of(root, rel);
    List *relations = direct ? list_make1((void *)direct) : NIL;

    if (direct && is_lookup(direct))
        relations = lappend(relations, (void *)(direct = direct->alternative));
    if (direct && direct->kind == RELATION_SCAN && scans_everything(rel->cheapest_total_path))
        return relations;
    relations = lappend(relations, relation_of_path(root, rel->cheapest_total_path, false));
    if (rel->partial_pathlist)
        relations = lappend(relations, relation_of_path(root, linitial(rel->partial_pathlist), true));
    return relations;
}
