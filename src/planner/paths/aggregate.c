/* Replacing an Agg by KappaAgg, with a KappaPack below it, or below its Gather. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "executor/nodes.h"
#include "executor/pack.h"
#include "functions/aggregate.h"
#include "codegen/inputs.h"
#include "planner/paths/aggregate.h"
#include "planner/batch/columns.h"
#include "planner/effects.h"
#include "planner/expressions.h"
#include "planner/handlers.h"
#include "plan/nodes.h"
#include "planner/stage.h"

typedef struct Reduction {
    Rewrite *rewrite;
    Agg *aggregation;
    List *keys;  /* Var: the grouping columns, and then others that are selected, which depend on those */
    List *calls; /* Aggref */
    List *functions;
} Reduction;

/* The same keys and calls as the device computes them, over the columns in stage.below. */
typedef struct Split {
    Stage stage;
    List *keys;
    List *calls;
    Bitmapset *passed_columns; /* keys that only travel, from 1 */
    bool has_long_arguments;
    bool repeats_filter;
} Split;

const char *aggregates_refusal(List *calls, List **functions) {
    int state_bytes = 0;
    ListCell *cell;

    foreach (cell, calls) {
        const Aggref *call = lfirst(cell);
        const char *refusal;
        const KappaAggregate *aggregate = aggregate_lookup(call->aggfnoid, &refusal);

        if (aggregate && (call->aggdistinct || call->aggorder))
            refusal = call->aggdistinct ? "it has DISTINCT" : "it has ORDER BY";
        else if (aggregate && OidIsValid(aggregate->final_function) && !may_execute(aggregate->final_function))
            refusal = "the user may not execute its FINALFUNC";
        else if (aggregate && !add_to_kernel(functions, aggregate->functions))
            refusal = "its functions have options or includes that keep them from sharing a kernel";
        if (refusal || !aggregate)
            return psprintf("aggregate %s stays with PostgreSQL, as %s", get_func_name(call->aggfnoid), refusal);
        state_bytes += aggregate->state_bytes;
    }
    return state_bytes > MAX_STATE_BYTES ? "the aggregates' states together are larger than 4 kB" : NULL;
}

static int key_position(const Reduction *reduction, const Var *column) {
    for (int i = 0; i < list_length(reduction->keys); i++)
        if (list_nth_node(Var, reduction->keys, i)->varattno == column->varattno)
            return i;
    return -1;
}

static int call_position(const Reduction *reduction, const Node *call) {
    for (int i = 0; i < list_length(reduction->calls); i++)
        if (list_nth(reduction->calls, i) == call ||
            (equal(list_nth(reduction->calls, i), call) && is_repeatable(call)))
            return i;
    return -1;
}

static bool collect_values(Node *node, void *context) {
    Reduction *reduction = context;

    if (node && IsA(node, Var) && key_position(reduction, (Var *)node) < 0)
        reduction->keys = lappend(reduction->keys, node);
    else if (node && IsA(node, Aggref) && call_position(reduction, node) < 0)
        reduction->calls = lappend(reduction->calls, node);
    return node && !is_node_value(node) && expression_tree_walker(node, collect_values, context);
}

/* Another aggregation's results are few, and not worth a second trip to the device. */
static bool plan_calls_cuda(Plan *plan) {
    List *children = plan_children(plan);

    if (uses_cuda(plan_expressions(plan)) ||
        (IsA(plan, CustomScan) && uses_cuda((Node *)((CustomScan *)plan)->custom_scan_tlist)))
        return true;
    for (int i = 0; i < list_length(children); i++) {
        Plan *child = *(Plan **)list_nth(children, i);

        if (!(IsA(child, Agg) && contain_agg_clause(plan_expressions(child))) && plan_calls_cuda(child))
            return true;
    }
    return false;
}

/* count takes any type, and needs to know only whether there is a value. */
static Aggref *split_call(Split *split, const Aggref *original) {
    Aggref *call = copyObject((Aggref *)original);
    bool counts = call->aggfnoid < FirstNormalObjectId && call->args &&
                  !type_is_scalar(exprType((Node *)linitial_node(TargetEntry, call->args)->expr));
    int columns = list_length(split->stage.below);
    ListCell *cell;

    foreach (cell, call->args) {
        TargetEntry *argument = lfirst(cell);
        Node *value = counts ? masked(makeBoolConst(true, false), test_null(argument->expr, IS_NOT_NULL))
                             : (Node *)argument->expr;

        argument->expr = (Expr *)stage_fuse(&split->stage, value, original->aggfilter);
    }
    for (; !is_repeatable((Node *)call->aggfilter) && columns < list_length(split->stage.below); columns++)
        split->repeats_filter |= !is_node_value(list_nth(split->stage.below, columns));
    call->aggfilter = (Expr *)stage_fuse(&split->stage, (Node *)original->aggfilter, NULL);
    return call;
}

/* A key that is not a scalar gets a column of its own, since it travels in another form than an argument would. */
static Node *split_key(Split *split, Node *key) {
    if (type_is_scalar(exprType(key)))
        return stage_fuse(&split->stage, key, NULL);
    split->stage.below = lappend(split->stage.below, key);
    split->stage.needs_filtered_rows |= !is_node_value(IsA(key, RelabelType) ? (Node *)((RelabelType *)key)->arg : key);
    split->passed_columns = bms_add_member(split->passed_columns, list_length(split->stage.below));
    return (Node *)outer_var(key, list_length(split->stage.below));
}

/* With `targets`, the child's own expressions join the kernel too. */
static Split split_reduction(const Reduction *reduction, List *targets) {
    List *keys = targets ? (List *)inline_columns((Node *)reduction->keys, targets) : reduction->keys;
    List *calls = targets ? (List *)inline_columns((Node *)reduction->calls, targets) : reduction->calls;
    Split split = {
        .stage = {.rewrite = reduction->rewrite, .functions = list_copy(reduction->functions), .is_reduction = true}};

    for (int i = 0; i < list_length(calls); i++)
        split.calls = lappend(split.calls, split_call(&split, list_nth(calls, i)));
    for (int i = 0; i < list_length(split.stage.below); i++)
        split.has_long_arguments |= !type_is_scalar(exprType(list_nth(split.stage.below, i)));
    for (int i = 0; i < list_length(keys); i++)
        split.keys = lappend(split.keys, split_key(&split, list_nth(keys, i)));
    return split;
}

/*
 * A condition without a call also runs faster on the device, unless the rows that it removes are costly to pack.
 * Returns the conditions that are left.
 */
static List *fuse_conditions(Split *split, const Plan *source, List *conditions) {
    split->stage.compares_text = conditions && scans_only_inline_values(source, split->stage.rewrite->statement);
    while (conditions && (contains_call(llast(conditions)) || !split->has_long_arguments) &&
           stage_add_filter(&split->stage, llast(conditions)))
        conditions = list_truncate(conditions, list_length(conditions) - 1);
    return stage_add_cached_filters(&split->stage, source, conditions) ? NIL : conditions;
}

static bool is_for_leader_only(Oid function, void *unused) {
    return func_parallel(function) != PROPARALLEL_SAFE;
}

static bool find_leaders_work(Node *node, void *unused) {
    return node && (IsA(node, SubPlan) || IsA(node, NextValueExpr) || IsA(node, CoerceToDomain) ||
                    (IsA(node, Param) && ((Param *)node)->paramkind != PARAM_EXTERN) ||
                    check_functions_in_node(node, is_for_leader_only, NULL) ||
                    expression_tree_walker(node, find_leaders_work, NULL));
}

static List *input_values(const Split *split, const Plan *source) {
    Node *expressions = (Node *)list_make3(split->stage.filters, split->keys, split->calls);
    List *values = NIL;

    for (int i = 0; i < list_length(split->stage.below); i++) {
        Oid oid = exprType(list_nth(split->stage.below, i));
        KappaType *type =
            bms_is_member(i + 1, split->passed_columns) ? type_for_passing(oid) : type_require(oid, -1, "an argument");

        values = lappend(values, fused_input(type, (Expr *)outer_var(list_nth(split->stage.below, i), i + 1),
                                             expressions, source, split->stage.rewrite->statement->rtable));
    }
    return values;
}

static bool has_only_plain_columns(Plan *plan) {
    ListCell *cell;

    foreach (cell, IsA(plan, Append) ? plan_children(plan) : NIL)
        if (!has_only_plain_columns(*(Plan **)lfirst(cell)))
            return false;
    foreach (cell, plan->targetlist)
        if (!IsA(lfirst_node(TargetEntry, cell)->expr, Var))
            return false;
    return true;
}

/* Puts the KappaPack in its place, and returns what the device is left to do. */
static Split plan_input(Reduction *reduction, Split split) {
    Plan *top = &reduction->aggregation->plan;
    bool in_workers = only_gathers(top->lefttree) && !find_leaders_work((Node *)split.stage.below, NULL);
    Plan *parent = in_workers ? top->lefttree : top;
    Plan *source = parent->lefttree;
    PackRequest request = {.kind = PACK_PLAIN, .name = "an aggregate"};

    if (in_workers) {
        reduction->keys = (List *)inline_columns((Node *)reduction->keys, parent->targetlist);
        reduction->calls = (List *)inline_columns((Node *)reduction->calls, parent->targetlist);
    }
    /* A column that the source computes would come under the calls' guards, and take those into the workers. */
    if (in_workers && find_leaders_work((Node *)reduction->calls, NULL) && !has_only_plain_columns(source)) {
        split = split_reduction(reduction, NIL);
        source = replace_columns(reduction->rewrite, source, split.stage.below, top);
    } else if (can_take_columns(source)) {
        split = split_reduction(reduction, source->targetlist);
        source->qual = fuse_conditions(&split, source, source->qual);
        source->targetlist = make_targets(split.stage.below);
        inherit_parameters(source, top);
    } else {
        SharedWork shared = take_shared_work(source);

        split = split_reduction(reduction, shared.targets);
        give_conditions_back(source, fuse_conditions(&split, source, shared.conditions));
        source = replace_columns(reduction->rewrite, source, split.stage.below, top);
    }
    request.values = input_values(&split, source);
    if (split.stage.functions)
        request.name = ((KappaFunction *)linitial(split.stage.functions))->name;
    parent->lefttree = (Plan *)pack_plan(source, &request, in_workers, reduction->rewrite->next_id++);
    if (in_workers) {
        parent->targetlist = NIL;
        for (int i = 0; i < list_length(split.stage.below); i++)
            parent->targetlist = lappend(parent->targetlist, outer_var(list_nth(split.stage.below, i), i + 1));
        parent->targetlist = make_targets(parent->targetlist);
        inherit_parameters(parent, top);
    }
    return split;
}

/* The call as a column of the node: its value before the final function. */
static Aggref *before_final(const Aggref *original) {
    const char *refusal;
    const KappaAggregate *aggregate = aggregate_lookup(original->aggfnoid, &refusal);
    Aggref *call = copyObject((Aggref *)original);

    if (OidIsValid(aggregate->final_function)) {
        call->aggtype = aggregate->value_type;
        call->aggcollid = InvalidOid;
        call->aggsplit = AGGSPLIT_INITIAL_SERIAL;
    }
    return call;
}

static Node *over_groups(Node *node, void *context) {
    const Reduction *reduction = context;
    const Aggref *call = (Aggref *)node;
    const char *refusal;
    List *arguments = NIL;

    if (node && IsA(node, Var))
        return (Node *)scan_var(node, key_position(reduction, (Var *)node) + 1);
    if (node && IsA(node, GroupingFunc))
        return (Node *)makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(0), false, true);
    if (!node || !IsA(node, Aggref))
        return expression_tree_mutator(node, over_groups, context);
    for (int i = 0; i < list_length(call->args); i++)
        arguments = lappend(arguments, list_nth_node(TargetEntry, call->args, i)->expr);
    return (Node *)aggregate_finish(
        aggregate_lookup(call->aggfnoid, &refusal),
        (Expr *)scan_var((Node *)before_final(call), list_length(reduction->keys) + call_position(reduction, node) + 1),
        arguments, call->aggtype, call->aggcollid, call->inputcollid);
}

/* The device compares bytes, and knows about floats. Groups with other keys are merged again afterwards. */
static bool device_has_equality(Oid type, Oid equality, Oid collation) {
    const KappaType *passed = type_for_passing(type);

    if (equality != lookup_type_cache(passed->base == VARCHAROID ? TEXTOID : passed->base, TYPECACHE_EQ_OPR)->eq_opr)
        return false;
    if (passed->is_opaque)
        return passed->base == OIDOID || passed->base == CHAROID || type_is_enum(passed->base);
    if (passed->kind == TYPE_TEXT)
        return OidIsValid(collation) && get_collation_isdeterministic(collation);
    return passed->kind != TYPE_STRUCT || passed->base == UUIDOID;
}

/* custom_private, or NIL if some key has no order. */
static List *describe_grouping(const Reduction *reduction) {
    const Agg *aggregation = reduction->aggregation;
    List *equalities = NIL;
    List *orderings = NIL;
    List *collations = NIL;
    bool has_loose_keys = false;

    for (int i = 0; i < aggregation->numCols; i++) {
        equalities = lappend_oid(equalities, aggregation->grpOperators[i]);
        orderings = lappend_oid(orderings, get_ordering_op_for_equality_op(aggregation->grpOperators[i], false));
        collations = lappend_oid(collations, aggregation->grpCollations[i]);
        if (!OidIsValid(llast_oid(orderings)))
            return NIL;
        has_loose_keys |= !device_has_equality(exprType(list_nth(reduction->keys, i)), aggregation->grpOperators[i],
                                               aggregation->grpCollations[i]);
    }
    return list_make5(equalities, orderings, collations, makeBoolean(has_loose_keys),
                      makeBoolean(aggregation->aggstrategy == AGG_PLAIN));
}

/* The plan now depends on what an aggregate's functions are, and on who may execute the final one. */
static void record_dependencies(PlannedStmt *statement, const Aggref *call) {
    const char *refusal;
    const KappaAggregate *aggregate = aggregate_lookup(call->aggfnoid, &refusal);

    for (int i = 0; aggregate && i < 3; i++) {
        Oid function = i == 0 ? aggregate->step : i == 1 ? aggregate->combine : aggregate->final_function;
        PlanInvalItem *item = makeNode(PlanInvalItem);

        if (function < FirstNormalObjectId)
            continue;
        item->cacheId = PROCOID;
        item->hashValue = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(function));
        statement->invalItems = lappend(statement->invalItems, item);
        statement->dependsOnRole |= function == aggregate->final_function;
    }
}

static Plan *build_node(Reduction *reduction, Split split, List *grouping) {
    Plan *original = &reduction->aggregation->plan;
    CustomScan *node = makeNode(CustomScan);
    List *targets = (List *)over_groups((Node *)original->targetlist, reduction);
    List *conditions = (List *)over_groups((Node *)original->qual, reduction);
    List *columns;

    split = plan_input(reduction, split);
    columns = split.keys;
    for (int i = 0; i < list_length(split.calls); i++) {
        columns = lappend(columns, before_final(list_nth(split.calls, i)));
        record_dependencies(reduction->rewrite->statement, list_nth(split.calls, i));
    }
    node->scan.plan = *original;
    NodeSetTag(node, T_CustomScan);
    node->scan.plan.targetlist = targets;
    node->scan.plan.qual = conditions;
    node->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    node->methods = &kappa_agg_methods;
    node->custom_scan_tlist = make_targets(columns);
    node->custom_exprs = list_make1(split.stage.filters);
    node->custom_private = grouping;
    reduction->rewrite->has_batched = true;
    return (Plan *)node;
}

static const char *shape_refusal(const Agg *aggregation) {
    if (aggregation->groupingSets)
        return "the query has grouping sets";
    if (aggregation->aggsplit != AGGSPLIT_SIMPLE ||
        (aggregation->aggstrategy == AGG_SORTED && aggregation->numCols > 0))
        return "the query reads foreign partitions, or a key has no hash function";
    return NULL;
}

Plan *reduce_on_device(Rewrite *rewrite, Agg *aggregation) {
    Reduction reduction = {rewrite, aggregation};
    Plan *plan = &aggregation->plan;
    const char *refusal;
    List *grouping = NIL;
    Split split = {0};

    if (!plan_calls_cuda(plan))
        return plan;
    for (int i = 0; i < aggregation->numCols; i++)
        reduction.keys = lappend(
            reduction.keys,
            outer_var(
                (Node *)list_nth_node(TargetEntry, plan->lefttree->targetlist, aggregation->grpColIdx[i] - 1)->expr,
                aggregation->grpColIdx[i]));
    collect_values(plan_expressions(plan), &reduction);
    refusal = aggregates_refusal(reduction.calls, &reduction.functions);
    if (!reduction.functions && (may_catch_faults((Node *)reduction.calls) || plan_may_catch_faults(plan->lefttree)))
        return plan;
    if (!refusal)
        refusal = shape_refusal(aggregation);
    if (!refusal && (expression_effects((Node *)reduction.calls, rewrite->statement).reads & ~STATE_RANDOM &
                     plan_effects(plan, rewrite->statement).writes))
        refusal = "a volatile function may change a setting that it depends on";
    if (!refusal && !(grouping = describe_grouping(&reduction)))
        refusal = "the type of a key has no order";
    if (!refusal && (split = split_reduction(&reduction, NIL)).repeats_filter)
        refusal = "a FILTER that cannot be repeated guards work for PostgreSQL";
    if (!refusal)
        return build_node(&reduction, split, grouping);

    for (int i = 0; i < list_length(reduction.calls); i++) {
        Oid oid = list_nth_node(Aggref, reduction.calls, i)->aggfnoid;

        if (aggregate_is_cuda(oid))
            note_unbatched_call(rewrite, oid, refusal);
    }
    return plan;
}
