/* The built-in functions and kinds of expression that run in a fused kernel. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "types/builtins.h"
#include "types/types.h"

/* A kernel searches a list from end to end, so past this PostgreSQL's hash table is the better way. */
#define MAX_LIST_LENGTH 128

/* Half of what a thread has room for. */
#define MAX_MADE_ELEMENTS 64

bool plan_must_be_exact;

static const BuiltinTable *const tables[] = {
    &number_builtins, &integer_builtins, &time_builtins,     &interval_builtins, &numeric_builtins, &text_builtins,
    &search_builtins, &making_builtins,  &calendar_builtins, &array_builtins,    &enum_builtins};

/* By OID, since the planner asks about every node. */
static struct {
    uint8 table;
    uint16 entry; /* from 1 */
} places[FirstGenbkiObjectId];

static void fill_places(void) {
    static bool is_filled;

    for (size_t i = 0; !is_filled && i < lengthof(tables); i++) {
        for (int j = 0; j < tables[i]->count; j++) {
            places[tables[i]->entries[j].oid].table = (uint8)i;
            places[tables[i]->entries[j].oid].entry = (uint16)(j + 1);
        }
    }
    is_filled = true;
}

const Builtin *builtin_lookup(Oid function, const BuiltinTable **table) {
    fill_places();
    if (function >= lengthof(places) || places[function].entry == 0)
        return NULL;
    *table = tables[places[function].table];
    return &(*table)->entries[places[function].entry - 1];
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

bool builtin_needs_no_fallback(Oid function) {
    return usable_builtin(function, false) != NULL;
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

static bool is_quantity(Oid type) {
    char category;
    bool is_preferred;

    get_type_category_preferred(type, &category, &is_preferred);
    return category == TYPCATEGORY_NUMERIC || category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_TIMESPAN;
}

/* Of an operator or a cast. Making an integer of a numeric NaN is "not supported", which blames no value. */
static bool is_arithmetic(Oid function, List *operands) {
    for (int i = 0; i < list_length(operands); i++)
        if (!is_quantity(exprType(list_nth(operands, i))))
            return false;
    return function < FirstGenbkiObjectId && function != F_INT2_NUMERIC && function != F_INT4_NUMERIC &&
           function != F_INT8_NUMERIC;
}

static bool find_untame(Node *node, void *unused) {
    if (!node)
        return false;
    switch (nodeTag(node)) {
    case T_Param:
        return ((Param *)node)->paramkind != PARAM_EXTERN && ((Param *)node)->paramkind != PARAM_EXEC;
    case T_OpExpr: {
        Oid function = get_opcode(((OpExpr *)node)->opno);

        if (function != F_TEXTCAT && function != F_TEXTEQ && function != F_TEXTNE &&
            !is_arithmetic(function, ((OpExpr *)node)->args))
            return true;
        break;
    }
    case T_FuncExpr: {
        const FuncExpr *call = (FuncExpr *)node;
        bool is_cast = call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST;

        if (call->funcid != F_NOW && call->funcid != F_TEXT_BPCHAR &&
            !(is_cast && is_arithmetic(call->funcid, call->args)))
            return true;
        break;
    }
    case T_ArrayCoerceExpr:
        return !IsA(((ArrayCoerceExpr *)node)->elemexpr, RelabelType) ||
               find_untame((Node *)((ArrayCoerceExpr *)node)->arg, NULL);
    case T_List:
    case T_Const:
    case T_SQLValueFunction:
    case T_RelabelType:
    case T_ArrayExpr:
    case T_BoolExpr:
    case T_NullTest:
    case T_CoalesceExpr:
        break;
    default:
        return true;
    }
    return expression_tree_walker(node, find_untame, NULL);
}

bool is_tame_uniform(const Node *node) {
    return !find_untame((Node *)node, NULL);
}

static bool is_short_list(const Node *list, bool has_fallback) {
    ArrayType *array;

    if (!IsA(list, Const) || ((const Const *)list)->constisnull)
        return is_given_value(list) || (has_fallback && is_tame_uniform(list));
    array = DatumGetArrayTypeP(((const Const *)list)->constvalue);
    return ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) <= MAX_LIST_LENGTH;
}

static bool list_is_fusable(const ScalarArrayOpExpr *test, bool has_fallback) {
    Oid type = exprType(lsecond(test->args));

    return is_short_list(lsecond(test->args), has_fallback) &&
           call_is_fusable(get_opcode(test->opno), (const Node *)test, has_fallback) &&
           (type_lookup(type, -1) || is_text_list(type) || type == NUMERICARRAYOID ||
            type_is_enum(get_element_type(type)));
}

bool text_test_is_fusable(const Node *node) {
    Oid function = InvalidOid;

    if (IsA(node, OpExpr))
        function = get_opcode(((const OpExpr *)node)->opno);
    else if (IsA(node, ScalarArrayOpExpr) && is_short_list(lsecond(((const ScalarArrayOpExpr *)node)->args), false))
        function = get_opcode(((const ScalarArrayOpExpr *)node)->opno);
    return (function == F_TEXTEQ || function == F_TEXTNE) && builtin_is_fusable(node, true);
}

Oid extreme_comparison(const MinMaxExpr *choice) {
    const TypeCacheEntry *type = lookup_type_cache(choice->minmaxtype, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

    return get_opcode(choice->op == IS_GREATEST ? type->gt_opr : type->lt_opr);
}

static bool extreme_is_fusable(const MinMaxExpr *choice, bool has_fallback) {
    return type_is_scalar(choice->minmaxtype) ||
           (type_is_computed(choice->minmaxtype, has_fallback) &&
            call_is_fusable(extreme_comparison(choice), (const Node *)choice, has_fallback));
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

/* Whether the values can be looked at, and chosen by a CASE. */
static bool is_tested(const Expr *operand, bool has_fallback) {
    Oid type = type_base(exprType((const Node *)operand));

    return type_is_computed(type, has_fallback) || (has_fallback && type_is_enum(type));
}

static bool case_is_fusable(const CaseExpr *choice, bool has_fallback) {
    if (choice->arg && !is_tested(choice->arg, has_fallback))
        return false;
    for (int i = 0; i < list_length(choice->args); i++)
        if (choice->arg && find_unfusable_test((Node *)list_nth_node(CaseWhen, choice->args, i)->expr, &has_fallback))
            return false;
    return is_tested((const Expr *)choice, has_fallback) ||
           (has_fallback && (choice->casetype == UUIDOID || choice->casetype == INTERVALOID));
}

static const KappaType *operand_type(Oid oid, bool has_fallback) {
    return has_fallback ? type_for_computing(oid) : type_lookup(oid, -1);
}

static bool relabel_is_fusable(const RelabelType *relabel, bool has_fallback) {
    const KappaType *from = operand_type(exprType((const Node *)relabel->arg), has_fallback);
    const KappaType *to = operand_type(relabel->resulttype, has_fallback);

    return from && to && from->kind == to->kind && strcmp(from->name, to->name) == 0;
}

/* Other values are costly to send, and packing fails for those that hold a NULL. */
static bool null_test_is_fusable(const NullTest *test, bool has_fallback) {
    const KappaType *type = type_lookup(exprType((const Node *)test->arg), -1);

    return is_tested(test->arg, has_fallback) || (type && type->kind == TYPE_STRUCT);
}

static bool conversion_is_fusable(const CoerceViaIO *conversion) {
    Oid from = type_base(exprType((const Node *)conversion->arg));
    Oid to = conversion->resulttype;

    return (is_text_type(from) && is_exact_number(to)) || (is_exact_number(from) && is_text_type(to));
}

static bool find_unfusable(Node *node, void *unused) {
    if (!node || IsA(node, Var) || IsA(node, Const) || IsA(node, Param))
        return false;
    return !(IsA(node, List) || builtin_is_fusable(node, true)) || expression_tree_walker(node, find_unfusable, NULL);
}

/* PostgreSQL does not evaluate the subscripts of a NULL, so it must not compute any of them for the device. */
static bool element_is_fusable(const SubscriptingRef *element) {
    return !element->reflowerindexpr && !element->refassgnexpr && type_is_known_array(element->refcontainertype) &&
           !find_unfusable((Node *)element->refupperindexpr, NULL);
}

static bool array_is_fusable(const ArrayExpr *array) {
    return !array->multidims && array->elements && list_length(array->elements) <= MAX_MADE_ELEMENTS &&
           type_is_known_array(array->array_typeid) && type_is_scalar(array->element_typeid);
}

static bool makes_text(Oid function, void *unused) {
    const BuiltinTable *table;

    return !builtin_lookup(function, &table) || table->makes_text;
}

static bool find_made_text(Node *node, void *unused) {
    if (!node || (!IsA(node, List) && !IsA(node, CaseWhen) && !is_text_type(type_base(exprType(node)))))
        return false;
    return IsA(node, FieldSelect) || check_functions_in_node(node, makes_text, NULL) ||
           expression_tree_walker(node, find_made_text, NULL);
}

bool may_be_made_text(const Node *node) {
    return find_made_text((Node *)node, NULL);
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
        return extreme_is_fusable((const MinMaxExpr *)node, has_fallback);
    case T_NullTest:
        return null_test_is_fusable((const NullTest *)node, has_fallback);
    case T_RelabelType:
        return relabel_is_fusable((const RelabelType *)node, has_fallback);
    case T_CoerceViaIO:
        return has_fallback && conversion_is_fusable((const CoerceViaIO *)node);
    case T_ArrayExpr:
        return has_fallback && array_is_fusable((const ArrayExpr *)node);
    case T_SubscriptingRef:
        return has_fallback && element_is_fusable((const SubscriptingRef *)node);
    default:
        return false;
    }
}
