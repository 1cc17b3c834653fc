#include "postgres.h"

#include "codegen/aggregate.h"
#include "codegen/generate.h"
#include "codegen/window_scan.h"

static KappaValue *output_for(const KappaAggregate *aggregate) {
    KappaType *state;

    if (aggregate_finishes_on_device(aggregate, true))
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
    appendStringInfo(source, "    kappa::window_scan::run<%s, %s>(pass, [&](%s::State &state, int64_t row) {\n", name,
                     aggregate_finishes_on_device(aggregate, true) ? aggregate_finisher(aggregate)
                                                                   : "kappa::aggregates::as_state",
                     name);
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
