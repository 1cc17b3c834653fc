/* The statements for each kind of expression that builtin_is_fusable accepts. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "types/builtins.h"
#include "columns/numeric.h"
#include "codegen/fusion.h"
#include "codegen/generate.h"
#include "models/predict.h"

/* The C++ function for a call, whose operands may change. */
static const char *require_builtin(Fusion *fusion, Oid function, const void *call, List **operands) {
    const BuiltinTable *table;
    const Builtin *builtin = builtin_lookup(function, &table);

    if (!builtin)
        elog(ERROR, "function %u cannot run in a fused kernel", function);
    if (table->header)
        fusion_include(fusion, table->header);
    return psprintf("kappa::sql::%s%s", builtin->function,
                    builtin->prepare && operands ? builtin->prepare(call, operands) : "");
}

static void fuse_strict(Fusion *fusion, const char *name, bool makes_text, List *operands, const char *target) {
    List *names = fuse_all(fusion, operands);
    StringInfo arguments = makeStringInfo();
    ListCell *cell;

    fusion->text_makers += makes_text;
    if (makes_text)
        append_item(arguments, "room");
    foreach (cell, names)
        append_item(arguments, psprintf("%s.stored", (char *)lfirst(cell)));
    fusion_add(fusion, "if (%s) %s = %s(%s);", fusion_all_present(names), target, name, arguments->data);
}

static void fuse_conversion(Fusion *fusion, CoerceViaIO *conversion, const char *target) {
    bool makes_text = is_text_type(conversion->resulttype);

    fusion_include(fusion, "sql/text_numbers");
    fuse_strict(fusion,
                makes_text ? "kappa::sql::to_text"
                           : psprintf("kappa::sql::from_text<%s>", cpp_type(type_of((Expr *)conversion))),
                makes_text, list_make1(conversion->arg), target);
}

static Expr *as_text(Expr *operand) {
    const Const *literal = (Const *)operand;
    Oid type = type_base(exprType((Node *)operand));
    CoerceViaIO *conversion = makeNode(CoerceViaIO);

    if (type == UNKNOWNOID)
        return (Expr *)makeConst(TEXTOID, -1, InvalidOid, -1,
                                 literal->constisnull ? 0 : CStringGetTextDatum(DatumGetCString(literal->constvalue)),
                                 literal->constisnull, false);
    conversion->arg = operand;
    conversion->resulttype = TEXTOID;
    return is_text_type(type) ? operand : (Expr *)conversion;
}

/* concat and concat_ws, which pass over NULLs. */
static void fuse_concatenation(Fusion *fusion, const char *name, const FuncExpr *call, const char *target) {
    const char *separator = call->funcid == F_CONCAT_WS ? fuse(fusion, linitial(call->args)) : NULL;
    FusionPart part = fusion_start_part(fusion);
    ListCell *cell;

    fusion->text_makers++;
    for_each_from (cell, call->args, separator ? 1 : 0) {
        const char *item = fuse(fusion, as_text(lfirst(cell)));

        if (separator)
            fusion_add(fusion, "if (%s) %s = %s(room, %s.stored, %s.stored);",
                       fusion_all_present(list_make3((char *)separator, (char *)target, (char *)item)), target, name,
                       target, separator);
        fusion_add(fusion, "if (%s.is_present) %s = %s(room, %s.stored, %s.stored);", item, target, name, target, item);
        fusion_end_part_if_long(fusion, &part);
    }
    fusion_add(fusion, "%s.is_present = %s;", target, separator ? psprintf("%s.is_present", separator) : "true");
}

static void fuse_function(Fusion *fusion, Oid function, const Expr *call, List *operands, const char *target) {
    const char *name = require_builtin(fusion, function, call, &operands);
    const BuiltinTable *table;

    if (function == F_CONCAT || function == F_CONCAT_WS)
        fuse_concatenation(fusion, name, (const FuncExpr *)call, target);
    else
        fuse_strict(fusion, name, builtin_lookup(function, &table) && table->makes_text, operands, target);
}

static void fuse_element(Fusion *fusion, const SubscriptingRef *element, const char *target) {
    fusion_include(fusion, "sql/arrays");
    fuse_strict(fusion, "kappa::sql::element_at", false, lcons(element->refexpr, list_copy(element->refupperindexpr)),
                target);
}

static void fuse_array(Fusion *fusion, const ArrayExpr *array, const char *target) {
    StringInfo elements = makeStringInfo();
    ListCell *cell;

    fusion_include(fusion, "sql/arrays");
    fusion->text_makers++;
    foreach (cell, array->elements)
        append_item(elements, fuse(fusion, lfirst(cell)));
    fusion_add(fusion, "%s = kappa::sql::array_of<%s>(room, %s);", target,
               cpp_type(type_of((const Expr *)array)->element), elements->data);
}

/* IS DISTINCT FROM and NULLIF. */
static void fuse_equality(Fusion *fusion, OpExpr *test, const char *target) {
    List *names = fuse_all(fusion, test->args);
    const char *left = linitial(names);
    const char *right = lsecond(names);
    const char *equal = psprintf("(%s && %s(%s.stored, %s.stored))", fusion_all_present(names),
                                 require_builtin(fusion, get_opcode(test->opno), test, NULL), left, right);

    if (IsA(test, NullIfExpr))
        fusion_add(fusion, "if (!%s) %s = %s;", equal, target, left);
    else
        fusion_add(fusion, "%s = (%s.is_present || %s.is_present) && !%s;", target, left, right, equal);
}

static void add_numeric(ArrayBuildState *words, Datum value) {
    PackedNumeric packed = pack_numeric(value);

    if (packed_scale(packed) > NUMERIC_MOST_SCALE)
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("a numeric value is beyond the device's range"));
    accumArrayResult(words, UInt64GetDatum(packed.low), false, INT8OID, CurrentMemoryContext);
    accumArrayResult(words, Int64GetDatum(packed.high_and_scale), false, INT8OID, CurrentMemoryContext);
}

/*
 * Kernels' arrays hold no NULLs, text or numerics. So a list travels without its NULLs, texts as one string of bytes,
 * and numerics as their words.
 */
static Const *pack_list(Fusion *fusion, Expr *expression, bool *has_null) {
    NullableDatum list = fusion->evaluate(expression, fusion->context);
    Oid type = type_base(exprType((Node *)expression));
    Oid kept_type = type == NUMERICARRAYOID ? INT8ARRAYOID : type_is_enum(get_element_type(type)) ? INT4ARRAYOID : type;
    ArrayBuildState *kept = initArrayResult(get_element_type(kept_type), CurrentMemoryContext, false);
    ArrayIterator items = list.isnull ? NULL : array_create_iterator(DatumGetArrayTypeP(list.value), 0, NULL);
    StringInfo texts = makeStringInfo();
    NullableDatum item;

    *has_null = false;
    while (items && array_iterate(items, &item.value, &item.isnull)) {
        if (item.isnull) {
            *has_null = true;
        } else if (is_text_list(type)) {
            appendStringInfoString(texts, TextDatumGetCString(item.value));
            appendStringInfoChar(texts, '\0');
        } else if (type == NUMERICARRAYOID) {
            add_numeric(kept, item.value);
        } else {
            accumArrayResult(kept, item.value, false, kept->element_type, CurrentMemoryContext);
        }
    }
    list.value = is_text_list(type) ? PointerGetDatum(cstring_to_text_with_len(texts->data, texts->len))
                                    : makeArrayResult(kept, CurrentMemoryContext);
    return makeConst(is_text_list(type) ? BYTEAOID : kept_type, -1, InvalidOid, -1, list.value, list.isnull, false);
}

/* Otherwise each item would go through the padding again. */
static Expr *tested_value(const ScalarArrayOpExpr *test) {
    if (exprType(lsecond(test->args)) != BPCHARARRAYOID)
        return linitial(test->args);
    return (Expr *)makeFuncExpr(F_TEXT_BPCHAR, TEXTOID, list_make1(linitial(test->args)), test->inputcollid,
                                test->inputcollid, COERCE_IMPLICIT_CAST);
}

/* ANY is decided by an item that passes, and ALL by one that fails. Without one, a NULL item leaves it unknown. */
static void fuse_list_test(Fusion *fusion, ScalarArrayOpExpr *test, const char *target) {
    const char *decisive = test->useOr ? "true" : "false";
    const char *value = fuse(fusion, tested_value(test));
    bool has_numerics = exprType(lsecond(test->args)) == NUMERICARRAYOID;
    bool has_null;
    const char *list = fuse(fusion, (Expr *)pack_list(fusion, lsecond(test->args), &has_null));
    const char *lacks_item = fuse(fusion, (Expr *)makeBoolConst(has_null, false));

    fusion_add(fusion, "if (%s.is_present && (%s.is_present || %s.stored.size() == 0)) {", list, value, list);
    fusion_add(fusion, "bool is_decided = false;");
    fusion_add(fusion, "kappa::sql::%s(%s.stored, [&](auto item) { is_decided |= %s(%s.stored, item) == %s; });",
               has_numerics ? "for_each_wide_item<kappa::numeric>" : "for_each_item", list,
               require_builtin(fusion, get_opcode(test->opno), test, NULL), value, decisive);
    fusion_add(fusion, "if (is_decided || !%s.stored) %s = is_decided == %s;", lacks_item, target, decisive);
    fusion_add(fusion, "}");
}

static void fuse_logic(Fusion *fusion, BoolExpr *logic, const char *target) {
    const char *decisive = logic->boolop == OR_EXPR ? "true" : "false";
    FusionPart part;
    ListCell *cell;

    if (logic->boolop == NOT_EXPR) {
        const char *operand = fuse(fusion, linitial(logic->args));

        fusion_add(fusion, "if (%s.is_present) %s = !%s.stored;", operand, target, operand);
        return;
    }
    fusion_add(fusion, "%s = !%s;", target, decisive);
    part = fusion_start_part(fusion);
    foreach (cell, logic->args) {
        const char *operand;

        fusion_add(fusion, "if (%s.value_or(!%s) != %s) {", target, decisive, decisive);
        operand = fuse(fusion, lfirst(cell));
        fusion_add(fusion, "if (%s.value_or(%s) == %s) %s = %s;", operand, decisive, decisive, target, operand);
        fusion_add(fusion, "}");
        fusion_end_part_if_long(fusion, &part);
    }
}

static void fuse_boolean_test(Fusion *fusion, BooleanTest *test, const char *target) {
    const char *operand = fuse(fusion, test->arg);
    BoolTestType kind = test->booltesttype;
    const char *negation = kind == IS_TRUE || kind == IS_NOT_FALSE || kind == IS_NOT_UNKNOWN ? "" : "!";

    if (kind == IS_UNKNOWN || kind == IS_NOT_UNKNOWN)
        fusion_add(fusion, "%s = %s%s.is_present;", target, negation, operand);
    else
        fusion_add(fusion, "%s = %s%s.value_or(%s);", target, negation, operand,
                   kind == IS_TRUE || kind == IS_NOT_TRUE ? "false" : "true");
}

static void fuse_case(Fusion *fusion, CaseExpr *choice, const char *target) {
    const char *outer_value = fusion->case_value;
    FusionPart part;
    ListCell *cell;

    if (choice->arg)
        fusion->case_value = fuse(fusion, choice->arg);
    /* A flag, rather than nesting in `else`, keeps a long CASE within the compilers' limits. */
    fusion_add(fusion, "bool %s_is_open = true;", target);
    part = fusion_start_part(fusion);
    foreach (cell, choice->args) {
        CaseWhen *when = lfirst(cell);

        fusion_add(fusion, "if (%s_is_open) {", target);
        fusion_add(fusion, "if (%s.value_or(false)) {", fuse(fusion, when->expr));
        fusion_add(fusion, "%s = %s;", target, fuse(fusion, when->result));
        fusion_add(fusion, "%s_is_open = false;", target);
        fusion_add(fusion, "}");
        fusion_add(fusion, "}");
        fusion_end_part_if_long(fusion, &part);
    }
    if (!is_null_constant(choice->defresult)) {
        fusion_add(fusion, "if (%s_is_open) {", target);
        fusion_add(fusion, "%s = %s;", target, fuse(fusion, choice->defresult));
        fusion_add(fusion, "}");
    }
    fusion->case_value = outer_value;
}

static void fuse_coalesce(Fusion *fusion, CoalesceExpr *choice, const char *target) {
    FusionPart part = fusion_start_part(fusion);
    ListCell *cell;

    foreach (cell, choice->args) {
        fusion_add(fusion, "if (!%s.is_present) {", target);
        fusion_add(fusion, "%s = %s;", target, fuse(fusion, lfirst(cell)));
        fusion_add(fusion, "}");
        fusion_end_part_if_long(fusion, &part);
    }
}

static void fuse_extreme(Fusion *fusion, MinMaxExpr *choice, const char *target) {
    const char *scalar_test = choice->op == IS_GREATEST ? "kappa::sql::greater" : "kappa::sql::less";
    const char *beats = type_is_scalar(choice->minmaxtype)
                            ? scalar_test
                            : require_builtin(fusion, extreme_comparison(choice), choice, NULL);
    FusionPart part = fusion_start_part(fusion);
    ListCell *cell;

    foreach (cell, choice->args) {
        const char *operand = fuse(fusion, lfirst(cell));

        fusion_add(fusion, "if (%s.is_present && (!%s.is_present || %s(%s.stored, %s.stored))) %s = %s;", operand,
                   target, beats, operand, target, target, operand);
        fusion_end_part_if_long(fusion, &part);
    }
}

static void fuse_node(Fusion *fusion, Expr *expression, const char *target) {
    switch (nodeTag(expression)) {
    case T_FuncExpr:
        if (is_prediction((Node *)expression))
            fuse_prediction(fusion, (FuncExpr *)expression, target);
        else
            fuse_function(fusion, ((FuncExpr *)expression)->funcid, expression, ((FuncExpr *)expression)->args, target);
        break;
    case T_OpExpr:
        fuse_function(fusion, get_opcode(((OpExpr *)expression)->opno), expression, ((OpExpr *)expression)->args,
                      target);
        break;
    case T_DistinctExpr:
    case T_NullIfExpr:
        fuse_equality(fusion, (OpExpr *)expression, target);
        break;
    case T_ScalarArrayOpExpr:
        fuse_list_test(fusion, (ScalarArrayOpExpr *)expression, target);
        break;
    case T_BoolExpr:
        fuse_logic(fusion, (BoolExpr *)expression, target);
        break;
    case T_BooleanTest:
        fuse_boolean_test(fusion, (BooleanTest *)expression, target);
        break;
    case T_NullTest:
        fusion_add(fusion, "%s = %s%s.is_present;", target,
                   ((NullTest *)expression)->nulltesttype == IS_NULL ? "!" : "",
                   fuse(fusion, ((NullTest *)expression)->arg));
        break;
    case T_CaseExpr:
        fuse_case(fusion, (CaseExpr *)expression, target);
        break;
    case T_CoalesceExpr:
        fuse_coalesce(fusion, (CoalesceExpr *)expression, target);
        break;
    case T_MinMaxExpr:
        fuse_extreme(fusion, (MinMaxExpr *)expression, target);
        break;
    case T_CoerceViaIO:
        fuse_conversion(fusion, (CoerceViaIO *)expression, target);
        break;
    case T_ArrayExpr:
        fuse_array(fusion, (ArrayExpr *)expression, target);
        break;
    case T_SubscriptingRef:
        fuse_element(fusion, (SubscriptingRef *)expression, target);
        break;
    default:
        elog(ERROR, "node type %d cannot run in a fused kernel", (int)nodeTag(expression));
    }
}

/* No part may have started after that place and still be open. */
static void insert_line(const Fusion *fusion, int start, const char *line) {
    char *later = pstrdup(fusion->step->data + start);

    fusion->step->len = start;
    appendStringInfo(fusion->step, "%*s%s\n%s", (int)strspn(later, " "), "", line, later);
    pfree(later);
}

void fusion_declare_room(const Fusion *fusion, int start, int earlier_makers) {
    if (fusion->text_makers > earlier_makers)
        insert_line(fusion, start, "kappa::sql::text_room room;");
}

/* Once text has been tested or measured, its room can be used again. */
void fuse_builtin(Fusion *fusion, Expr *expression, const char *target) {
    int start = fusion->step->len;
    int earlier_makers = fusion->text_makers;
    const KappaType *type;

    fuse_node(fusion, expression, target);
    type = fusion->text_makers > earlier_makers ? type_for_computing(exprType((Node *)expression)) : NULL;
    if (type && !type_is_variable(type)) {
        insert_line(fusion, start, psprintf("const int %s_room = room.used;", target));
        fusion_add(fusion, "room.used = %s_room;", target);
    }
}
