/* Generates the Key and State that kappa/steps/reduce.cuh works with, and a kernel that adds each row to its group. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "codegen/generate.h"
#include "codegen/reduction.h"

/* More than these do not fit in registers anyway. */
#define MOST_INLINE_STATES 24

/* All of them come first, so that their numbers are the input's own. */
static void read_columns(Fusion *fusion, List *inputs) {
    appendStringInfoString(fusion->setup, "    const KappaChunk *chunk = kappa::detail::chunk_to_reduce(frame);\n");
    for (int i = 0; i < list_length(inputs); i++) {
        const KappaType *type = ((KappaValue *)list_nth(inputs, i))->type;

        fusion->leaves->columns =
            lappend(fusion->leaves->columns, makeVar(OUTER_VAR, (AttrNumber)(i + 1), type->oid, -1, InvalidOid, 0));
        appendStringInfo(fusion->setup, "    const auto input%d = kappa::detail::input<%s>(chunk, %d);\n", i,
                         cpp_type(type), i);
        fusion_add(fusion, "const kappa::detail::loaded<%s> column%d(input%d, row);", cpp_type(type), i, i);
    }
}

static void define_key(StringInfo out, List *keys, int compared) {
    StringInfo same = makeStringInfo();
    StringInfo hash = makeStringInfo();
    StringInfo load = makeStringInfo();
    StringInfo store = makeStringInfo();

    appendStringInfo(out, "struct kappa_key {\n    static constexpr int count = %d;\n", compared);
    for (int i = 0; i < list_length(keys); i++) {
        const char *type = cpp_type(((KappaValue *)list_nth(keys, i))->type);

        appendStringInfo(out, "    kappa::optional<%s> key%d;\n", type, i);
        append_item(load, psprintf("kappa::detail::input<%s>(groups, %d).value_or_null(row)", type, i));
        appendStringInfo(store, " kappa::detail::output<%s>(groups, %d).store(row, key%d, false);", type, i, i);
        if (i < compared) {
            appendStringInfo(same, " && kappa::detail::same_key(key%d, other.key%d)", i, i);
            appendStringInfo(hash, " word = kappa::detail::hash_key(word, key%d);", i);
        }
    }
    appendStringInfo(out,
                     "    bool is_same(const kappa_key &other) const { return true%s; }\n"
                     "    uint64_t hash() const { uint64_t word = 1;%s return word; }\n"
                     "    static kappa_key load(const KappaChunk *groups, int64_t row) { return {%s}; }\n"
                     "    void store(KappaChunk *groups, int64_t row) const {%s }\n};\n",
                     same->data, hash->data, load->data, store->data);
}

static void define_state(StringInfo out, List *structs) {
    StringInfo merge = makeStringInfo();

    appendStringInfoString(out, "struct alignas(8) kappa_states {\n");
    for (int i = 0; i < list_length(structs); i++) {
        appendStringInfo(out, "    %s::State state%d;\n", (char *)list_nth(structs, i), i);
        appendStringInfo(merge, " %s::merge(state%d, later.state%d);", (char *)list_nth(structs, i), i, i);
    }
    appendStringInfo(out, "    void merge(const kappa_states &later) {%s }\n};\n", merge->data);
    appendStringInfo(out, "using kappa_state = %s;\n",
                     list_length(structs) > MOST_INLINE_STATES ? "kappa::detail::many_states<kappa_states>"
                                                               : "kappa_states");
}

static char *joined(List *names, const char *first) {
    StringInfo list = makeStringInfo();

    appendStringInfoString(list, first);
    for (int i = 0; i < list_length(names); i++)
        append_item(list, list_nth(names, i));
    return list->data;
}

static void add_row(Fusion *fusion, const Aggref *call, const char *aggregate, int index) {
    List *names = NIL;

    fusion_add(fusion, "if (%s) {",
               call->aggfilter ? psprintf("%s.value_or(false)", fuse(fusion, call->aggfilter)) : "true");
    for (int i = 0; i < list_length(call->args); i++)
        names = lappend(names, unconstify(char *, fuse(fusion, list_nth_node(TargetEntry, call->args, i)->expr)));
    fusion_add(fusion, "%s::add(%s);", aggregate, joined(names, psprintf("state.state%d", index)));
    fusion_add(fusion, "}");
}

static void set_outputs(KappaProgram *program, List *keys, List *aggregates) {
    KappaType *cell = palloc(sizeof(KappaType));

    /* A struct without members still takes room. */
    *cell = (KappaType){.kind = TYPE_STRUCT, .width = CELL_HEADER_BYTES + (aggregates ? 0 : 8), .align = 8};
    for (int i = 0; i < list_length(aggregates); i++)
        cell->width += ((KappaAggregate *)list_nth(aggregates, i))->state_bytes;
    program_set_outputs(program, lappend(list_copy(keys), nullable_value("a group", cell)));
    program->output_columns[list_length(keys)].has_nulls = false;
}

KappaProgram *program_for_reduction(const ReductionRequest *request, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                    void *context) {
    Fusion *fusion = fusion_create(leaves, evaluate, context);
    KappaProgram *program = palloc(sizeof(KappaProgram));
    List *structs = NIL;
    List *keys = NIL;
    StringInfo source;
    FusionPart part;

    *program = (KappaProgram){.name = request->aggregates ? ((KappaAggregate *)linitial(request->aggregates))->name
                                                          : "GROUP BY",
                              .shape = {.body = KAPPA_ROW, .is_table = true, .is_reduction = true}};
    for (int i = 0; i < list_length(request->keys); i++)
        keys = lappend(keys, nullable_value("a group", type_for_passing(exprType(list_nth(request->keys, i)))));
    for (int i = 0; i < list_length(request->aggregates); i++)
        structs = lappend(structs, unconstify(char *, fuse_aggregate(fusion, list_nth(request->aggregates, i), false)));
    define_key(fusion->definitions, keys, request->compared_keys);
    define_state(fusion->definitions, structs);
    set_outputs(program, keys, request->aggregates);

    fusion->notes_rows = true;
    read_columns(fusion, request->inputs);
    fuse_filters(fusion, request->filters);
    fusion_add(fusion, "groups.add(kappa_key{%s}, [&](kappa_state &state) {",
               joined(fuse_all(fusion, request->keys), ""));
    part = fusion_start_part(fusion);
    for (int i = 0; i < list_length(request->calls); i++) {
        add_row(fusion, list_nth(request->calls, i), list_nth(structs, i), i);
        fusion_end_part_if_long(fusion, &part);
    }
    fusion_add(fusion, "});");

    source = fusion_start_source(fusion, program, "steps/reduce");
    appendStringInfo(source,
                     "extern \"C\" __global__ void __launch_bounds__(kappa::detail::row_block_threads) "
                     "kappa_main(KappaFrame frame) {\n"
                     "    if (frame.reduction.step != KAPPA_REDUCE_ROWS)\n"
                     "        return kappa::detail::tend_groups<kappa_key, kappa_state>(frame);\n%s"
                     "    kappa::detail::reduce_rows<kappa_key, kappa_state>(frame, [&](int64_t row, auto &groups) {\n"
                     "%s    });\n}\n",
                     fusion->setup->data, fusion->step->data);
    program->device_source = source->data;
    return program;
}
