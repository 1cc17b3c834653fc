/* The built-in functions and kinds of expression that run in a fused kernel. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "types/builtins.h"
#include "types/types.h"

/* A kernel searches a list from end to end, so past this PostgreSQL's hash table is the better way. */
#define MAX_LIST_LENGTH 128

bool plan_must_be_exact;

static const BuiltinTable *const tables[] = {&number_builtins, &time_builtins, &numeric_builtins, &text_builtins,
                                             &calendar_builtins};

const Builtin *builtin_lookup(Oid function, const BuiltinTable **table) {
    for (size_t i = 0; i < lengthof(tables); i++) {
        *table = tables[i];
        for (int j = 0; j < tables[i]->count; j++)
            if (tables[i]->entries[j].oid == function)
                return &tables[i]->entries[j];
    }
    return NULL;
}

bool builtin_is_exact(Oid function) {
    const BuiltinTable *table;
    const Builtin *builtin = builtin_lookup(function, &table);

    return !builtin || !builtin->is_inexact;
}

static const Builtin *usable_builtin(Oid function, bool has_fallback) {
    const BuiltinTable *table;
    const Builtin *builtin = builtin_lookup(function, &table);

    return builtin && !(builtin->is_inexact && plan_must_be_exact) && (has_fallback || !table->needs_fallback) ? builtin
                                                                                                               : NULL;
}

const char *builtin_function(Oid function) {
    const Builtin *builtin = usable_builtin(function, false);

    return builtin ? psprintf("kappa::sql::%s", builtin->function) : NULL;
}

static bool call_is_fusable(Oid function, const Node *call, bool has_fallback) {
    const Builtin *builtin = usable_builtin(function, has_fallback);

    return builtin && (!builtin->accepts || builtin->accepts(call));
}

bool is_given_value(const Node *node) {
    if (IsA(node, ArrayExpr) && !((const ArrayExpr *)node)->multidims) {
        List *elements = ((const ArrayExpr *)node)->elements;

        for (int i = 0; i < list_length(elements); i++)
            if (!is_given_value(list_nth(elements, i)))
                return false;
        return true;
    }
    return IsA(node, Const) || (IsA(node, Param) && ((const Param *)node)->paramkind == PARAM_EXTERN);
}

bool is_current_time(const Node *node) {
    const OpExpr *operation = (const OpExpr *)node;
    Oid type = IsA(node, OpExpr) || IsA(node, SQLValueFunction) ? exprType(node) : InvalidOid;

    if (type != DATEOID && type != TIMESTAMPOID && type != TIMESTAMPTZOID)
        return IsA(node, FuncExpr) && ((const FuncExpr *)node)->funcid == F_NOW;
    return IsA(node, SQLValueFunction) ||
           (operation->opno < FirstGenbkiObjectId && is_current_time(linitial(operation->args)) &&
            IsA(llast(operation->args), Const));
}

static bool is_short_list(const Node *list) {
    ArrayType *array;

    if (!IsA(list, Const) || ((const Const *)list)->constisnull)
        return is_given_value(list);
    array = DatumGetArrayTypeP(((const Const *)list)->constvalue);
    return ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) <= MAX_LIST_LENGTH;
}

static bool list_is_fusable(const ScalarArrayOpExpr *test, bool has_fallback) {
    return is_short_list(lsecond(test->args)) &&
           call_is_fusable(get_opcode(test->opno), (const Node *)test, has_fallback) &&
           type_lookup(exprType(lsecond(test->args)), -1);
}

const char *text_comparison(Oid function) {
    return function == F_TEXTEQ ? "kappa::sql::equal" : function == F_TEXTNE ? "kappa::sql::unequal" : NULL;
}

bool text_test_is_fusable(const Node *node) {
    Oid collation = exprInputCollation(node);
    Oid opno = InvalidOid;

    if (IsA(node, OpExpr)) {
        opno = ((const OpExpr *)node)->opno;
    } else if (IsA(node, ScalarArrayOpExpr)) {
        const Node *list = lsecond(((const ScalarArrayOpExpr *)node)->args);

        if (exprType(list) == TEXTARRAYOID && is_short_list(list))
            opno = ((const ScalarArrayOpExpr *)node)->opno;
    }
    return text_comparison(get_opcode(opno)) && OidIsValid(collation) && get_collation_isdeterministic(collation);
}

/* A nested `CASE x WHEN`, a cast of an array and SQL/JSON have placeholders of their own. */
static bool find_case_value(Node *node, void *unused) {
    const CaseExpr *choice = node && IsA(node, CaseExpr) ? (CaseExpr *)node : NULL;

    if (node && is_sql_json(node))
        return false;
    if (choice && choice->arg)
        return find_case_value((Node *)choice->arg, NULL);
    if (node && IsA(node, ArrayCoerceExpr))
        return find_case_value((Node *)((ArrayCoerceExpr *)node)->arg, NULL);
    return node && (IsA(node, CaseTestExpr) || expression_tree_walker(node, find_case_value, NULL));
}

bool uses_case_value(const Node *node) {
    return find_case_value((Node *)node, NULL);
}

bool is_plain_operation(const Node *node) {
    return IsA(node, List) || IsA(node, OpExpr) || IsA(node, FuncExpr) || IsA(node, RelabelType) || is_notclause(node);
}

/* The value of `CASE x` exists only on the device, so all that leads to it must be there too. */
static bool find_unfusable_test(Node *node, void *has_fallback) {
    return uses_case_value(node) && !IsA(node, CaseTestExpr) &&
           (!is_plain_operation(node) || !(IsA(node, List) || builtin_is_fusable(node, *(bool *)has_fallback)) ||
            expression_tree_walker(node, find_unfusable_test, has_fallback));
}

static bool case_is_fusable(const CaseExpr *choice, bool has_fallback) {
    if (choice->arg && !type_is_computed(exprType((const Node *)choice->arg), has_fallback))
        return false;
    for (int i = 0; i < list_length(choice->args); i++)
        if (choice->arg && find_unfusable_test((Node *)list_nth_node(CaseWhen, choice->args, i)->expr, &has_fallback))
            return false;
    return type_is_computed(choice->casetype, has_fallback);
}

static bool relabel_is_fusable(const RelabelType *relabel) {
    const KappaType *from = type_lookup(exprType((const Node *)relabel->arg), -1);
    const KappaType *to = type_lookup(relabel->resulttype, -1);

    return from && to && from->kind == to->kind && strcmp(from->name, to->name) == 0;
}

/* Other values are costly to send, and packing fails for those that hold a NULL. */
static bool null_test_is_fusable(const NullTest *test) {
    const KappaType *type = type_lookup(exprType((const Node *)test->arg), -1);

    return type && (type->kind == TYPE_SCALAR || type->kind == TYPE_STRUCT);
}

bool builtin_is_fusable(const Node *node, bool has_fallback) {
    switch (nodeTag(node)) {
    case T_FuncExpr:
        return call_is_fusable(((const FuncExpr *)node)->funcid, node, has_fallback);
    case T_OpExpr:
    case T_DistinctExpr:
    case T_NullIfExpr:
        /* Planning fills in opfuncid only at its end. */
        return call_is_fusable(get_opcode(((const OpExpr *)node)->opno), node, has_fallback);
    case T_ScalarArrayOpExpr:
        return list_is_fusable((const ScalarArrayOpExpr *)node, has_fallback);
    case T_BoolExpr:
    case T_BooleanTest:
    case T_CaseWhen:
        return true;
    case T_CaseExpr:
        return case_is_fusable((const CaseExpr *)node, has_fallback);
    case T_CoalesceExpr:
        return type_is_computed(exprType(node), has_fallback);
    case T_MinMaxExpr:
        return type_is_scalar(exprType(node));
    case T_NullTest:
        return null_test_is_fusable((const NullTest *)node);
    case T_RelabelType:
        return relabel_is_fusable((const RelabelType *)node);
    default:
        return false;
    }
}
