#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgroids.h"

#include "codegen/generate.h"
#include "codegen/window_scan.h"

KappaAggregate *scan_aggregate_lookup(Oid oid, const char **refusal) {
    KappaAggregate *aggregate = aggregate_lookup(oid, refusal);

    if (aggregate && aggregate->kind == STATE_FLOAT_MOMENTS && aggregate->final_function == F_FLOAT8_AVG) {
        aggregate->final_function = InvalidOid;
        aggregate->value_type = FLOAT8OID;
    } else if (aggregate && aggregate->kind == STATE_INTEGER_SUM && aggregate->final_function == F_INT8_AVG) {
        aggregate->final_function = InvalidOid;
        aggregate->value_type = NUMERICOID;
        aggregate->numeric_final = F_NUMERIC_POLY_AVG;
    }
    return aggregate;
}

/* The opposite cases are those of `as_value` in kappa/steps/window_scan.cuh. */
bool scan_returns_states(const KappaAggregate *aggregate) {
    if (aggregate->type)
        return type_is_variable(aggregate->type);
    return aggregate->value_type != INT8OID && aggregate->value_type != FLOAT8OID;
}

static KappaValue *output_for(const KappaAggregate *aggregate) {
    KappaType *state;

    if (!scan_returns_states(aggregate))
        return nullable_value("result", type_lookup(aggregate->value_type, -1));
    state = palloc(sizeof(KappaType));
    *state = (KappaType){.kind = TYPE_STRUCT, .width = aggregate->state_bytes, .align = sizeof(int64)};
    return nullable_value("result", state);
}

KappaProgram *program_for_scan(const KappaAggregate *aggregate, List *columns, bool has_filter) {
    KappaProgram *program = palloc0(sizeof(KappaProgram));
    int argument_count = list_length(columns) - has_filter;
    KappaLeaves leaves;
    Fusion *fusion = fusion_create(&leaves, NULL, NULL);
    const char *name = fuse_aggregate(fusion, aggregate, true);
    StringInfo source = fusion_start_source(fusion, program, "steps/window_scan");

    appendStringInfoString(source, "extern \"C\" __global__ void kappa_main(const KappaScanPass pass) {\n");
    for (int i = 0; i < list_length(columns); i++)
        appendStringInfo(source, "    const auto column%d = kappa::detail::input<%s>(pass.input, %d);\n", i,
                         cpp_type(((const KappaValue *)list_nth(columns, i))->type), i);
    appendStringInfo(
        source, "    kappa::window_scan::run<%s, kappa::window_scan::%s>(pass, [&](%s::State &state, int64_t row) {\n",
        name, scan_returns_states(aggregate) ? "as_state" : "as_value", name);
    if (has_filter)
        appendStringInfo(source, "        if (column%d.value_or_null(row).value_or(false))\n    ", argument_count);
    appendStringInfo(source, "        %s::add(state", name);
    for (int i = 0; i < argument_count; i++)
        appendStringInfo(source, ", column%d.value_or_null(row)", i);
    appendStringInfoString(source, ");\n    });\n}\n");

    program->name = aggregate->name;
    program->device_source = source->data;
    program_set_outputs(program, list_make1(output_for(aggregate)));
    return program;
}
