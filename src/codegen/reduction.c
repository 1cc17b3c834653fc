/* Generates the Key and State that kappa/steps/reduce.cuh works with, and a kernel that adds each row to its group. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "codegen/aggregate.h"
#include "codegen/generate.h"
#include "codegen/reduction.h"
#include "settings.h"

/* More than these do not fit in registers anyway. */
#define MOST_INLINE_STATES 24

/* Each word of a tally takes an atomic instruction, so for more than these one lock is cheaper. */
#define MOST_TALLIED_BYTES 128

/* Of the 48 kB that a block may declare, all but the noted rows; and less where functions need some too. */
#define BLOCK_GROUPS_BYTES 47616
#define MODEST_BLOCK_GROUPS_BYTES 36864

/* Reading a column ahead takes registers, and the loads of many columns overlap anyway. */
#define MOST_COLUMNS_AHEAD 6

/* A kernel with no more than these, and no call, gains more from further threads than from further registers. */
#define MOST_LIGHT_TERMS 48

/* A thread has several copies of a key on its stack, and a GPU sets that much aside for every thread it can hold. */
#define MOST_KEYS 64

/* A state in the cell, and one of the calls that share it. */
typedef struct State {
    const Aggref *call;
    const KappaAggregate *aggregate;
} State;

/* The bodies of what kappa/steps/reduce.cuh calls for a row. */
typedef struct RowFunctions {
    const char *passes;
    const char *key_of;
    const char *add;
    Bitmapset *columns;
    bool may_repeat_keys; /* a call could be slow, or have side effects */
} RowFunctions;

static bool is_wide(const Fusion *fusion, int index) {
    const KappaType *type = ((KappaValue *)list_nth(fusion->inputs, index))->type;

    return type_is_variable(type) || type->width > (int)sizeof(int64);
}

/* An earlier filter may spare a row its wide values. */
static const char *read_for_filter(const Fusion *fusion, int index) {
    return psprintf(is_wide(fusion, index) ? "input%d.read(row)" : "column%d", index);
}

/* All loads come before the first use, so that their latencies overlap. */
static char *load_columns(const Fusion *fusion, const Bitmapset *columns, bool wants_wide) {
    StringInfo loads = makeStringInfo();
    StringInfo uses = makeStringInfo();

    for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
        if (is_wide(fusion, i) == wants_wide) {
            appendStringInfo(loads, "        const auto loaded%d = input%d.load(row);\n", i, i);
            appendStringInfo(uses, "        const auto column%d = input%d.decode(loaded%d, row);\n", i, i, i);
        }
    return psprintf("%s%s", loads->data, uses->data);
}

/* Ends the body of one of a row's functions, and adds the columns that it reads to `columns`. */
static char *end_function(Fusion *fusion, Bitmapset **columns) {
    const char *loads = fusion->declares_columns ? load_columns(fusion, fusion->read_columns, true) : "";

    *columns = bms_union(*columns, fusion->read_columns);
    fusion->read_columns = NULL;
    return psprintf("%s%s", loads, fusion_end_step(fusion));
}

/* Returns those for each row. Beside a model, addresses that stayed in registers would leave it too few. */
static char *declare_columns(Fusion *fusion, const Bitmapset *columns) {
    bool may_read_ahead = !fusion->models && bms_num_members(columns) <= MOST_COLUMNS_AHEAD;
    StringInfo for_row = makeStringInfo();

    for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
        appendStringInfo(fusion->models ? for_row : fusion->setup,
                         "    kappa::detail::column_in_turn<%s, %s> input%d(frame.inputs[0], %d, frame.first);\n",
                         cpp_type(((KappaValue *)list_nth(fusion->inputs, i))->type),
                         may_read_ahead ? "kappa_groups::reads_in_turn" : "false", i, i);
    return for_row->data;
}

static void define_key(StringInfo out, List *keys, int compared) {
    StringInfo same = makeStringInfo();
    StringInfo hash = makeStringInfo();
    StringInfo changed = makeStringInfo();
    StringInfo load = makeStringInfo();
    StringInfo fresh = makeStringInfo();
    StringInfo store = makeStringInfo();
    bool has_heap = false;

    appendStringInfo(out, "struct kappa_key {\n    static constexpr int count = %d;\n", compared);
    for (int i = 0; i < list_length(keys); i++) {
        const char *type = cpp_type(((KappaValue *)list_nth(keys, i))->type);
        bool is_text = type_is_variable(((KappaValue *)list_nth(keys, i))->type);

        has_heap |= is_text;
        appendStringInfo(out, "    %s key%d;\n",
                         is_text && i < compared ? "kappa::detail::text_key" : psprintf("kappa::optional<%s>", type),
                         i);
        append_item(load, psprintf("kappa::detail::input<%s>(groups, %d).value_or_null(row)", type, i));
        append_item(fresh, psprintf("kappa::detail::fresh_key<%s>(groups, %d, row)", type, i));
        appendStringInfo(store, " kappa::detail::output<%s>(groups, %d).store(row, key%d, false);", type, i, i);
        if (i < compared) {
            appendStringInfo(same, " && kappa::detail::same_key(key%d, other.key%d)", i, i);
            append_item(changed, psprintf("change(key%d)", i));
            appendStringInfo(hash, " word = kappa::detail::add_to_hash(word, kappa::detail::key_word(key%d));", i);
        }
    }
    appendStringInfo(out,
                     "    static constexpr bool has_heap = %d;\n"
                     "    bool is_same(const kappa_key &other) const { return true%s; }\n"
                     "    uint64_t hash() const { uint64_t word = 1;%s return word; }\n"
                     "    template <class Change> kappa_key compared(Change change) const { return {%s}; }\n"
                     "    static kappa_key load(const KappaChunk *groups, int64_t row) { return {%s}; }\n"
                     "    static kappa_key load_fresh(const KappaChunk *groups, int64_t row) { return {%s}; }\n"
                     "    void store(KappaChunk *groups, int64_t row) const {%s }\n};\n",
                     has_heap, same->data, kappa_equal_hashes ? "" : hash->data, changed->data, load->data,
                     (has_heap ? load : fresh)->data, store->data);
}

/* A cell has room for one pivot; see kappa/sql/tallies.cuh. */
static bool can_tally(List *states, int cell_bytes) {
    int pivots = 0;

    for (int i = 0; i < list_length(states); i++) {
        const KappaAggregate *aggregate = ((State *)list_nth(states, i))->aggregate;

        if (!aggregate->has_tally)
            return false;
        pivots += aggregate->kind == STATE_FLOAT_MOMENTS && aggregate->builtin_final != F_FLOAT8_AVG;
    }
    return pivots <= 1 && cell_bytes - CELL_HEADER_BYTES <= MOST_TALLIED_BYTES;
}

static void define_state(StringInfo out, List *structs, bool is_tallied) {
    StringInfo merge = makeStringInfo();
    StringInfo visits = makeStringInfo();

    appendStringInfo(out, "struct alignas(8) kappa_states {\n    static constexpr bool is_tallied = %d;\n", is_tallied);
    for (int i = 0; i < list_length(structs); i++) {
        const char *name = list_nth(structs, i);

        appendStringInfo(out, "    %s::State state%d;\n", name, i);
        appendStringInfo(merge, " %s::merge(state%d, later.state%d);", name, i, i);
        appendStringInfo(visits, " visit(%s(), &kappa_states::state%d);", name, i);
    }
    if (is_tallied)
        appendStringInfo(out, "    template <class Visit> static void for_each(Visit visit) {%s }\n", visits->data);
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

static bool can_share(const State *state, const Aggref *call, const KappaAggregate *aggregate) {
    return aggregate->kind != STATE_USER && aggregate->kind == state->aggregate->kind &&
           equal(call->args, state->call->args) && equal(call->aggfilter, state->call->aggfilter) &&
           !contain_volatile_functions((Node *)call);
}

/* Returns the States, and gives each aggregate its place. avg(x) can read the state of stddev(x), but not the reverse.
 */
static List *lay_out_cell(const ReductionRequest *request, int *cell_bytes) {
    List *states = NIL;

    *cell_bytes = CELL_HEADER_BYTES;
    for (int i = 0; i < list_length(request->calls); i++) {
        const Aggref *call = list_nth(request->calls, i);
        KappaAggregate *aggregate = list_nth(request->aggregates, i);
        State *state = NULL;

        for (int j = 0; !state && j < list_length(states); j++)
            if (can_share(list_nth(states, j), call, aggregate))
                state = list_nth(states, j);
        aggregate->cell_offset = state ? state->aggregate->cell_offset : *cell_bytes;
        if (!state) {
            states = lappend(states, state = palloc0(sizeof(State)));
            *cell_bytes += aggregate->state_bytes;
        }
        if (!state->call || aggregate->builtin_final != F_FLOAT8_AVG)
            *state = (State){call, aggregate};
    }
    /* A struct without members still takes room. */
    *cell_bytes += states ? 0 : 8;
    return states;
}

static void set_outputs(KappaProgram *program, List *keys, int cell_bytes) {
    KappaType *cell = palloc(sizeof(KappaType));

    *cell = (KappaType){.kind = TYPE_STRUCT, .width = cell_bytes, .align = 8};
    program_set_outputs(program, lappend(list_copy(keys), nullable_value("a group", cell)));
    program->output_columns[list_length(keys)].has_nulls = false;
}

/* A column keeps the form that it came in, but not its domain, which would refuse the NULL of an outer join. */
static KappaType *key_type(const Fusion *fusion, const Expr *key) {
    KappaType *given = IsA(key, Var) ? fusion_input(fusion, (const Var *)key)->type : NULL;

    return given && given->oid == given->base ? given : type_for_computing(given ? given->oid : exprType((Node *)key));
}

static void fuse_row(Fusion *fusion, const ReductionRequest *request, List *states, List *structs, RowFunctions *row) {
    int earlier_calls;
    FusionPart part;

    fusion->notes_rows = true;
    fusion->read_column = read_for_filter;
    fuse_conjunction(fusion, request->filters);
    fusion_add(fusion, "return passes;");
    row->passes = end_function(fusion, &row->columns);

    fusion->declares_columns = true;
    earlier_calls = fusion->call_count;
    fusion_add(fusion, "return kappa_key{%s};", joined(fuse_all(fusion, request->keys), ""));
    row->may_repeat_keys = fusion->call_count == earlier_calls;
    row->key_of = end_function(fusion, &row->columns);

    part = fusion_start_part(fusion);
    for (int i = 0; i < list_length(states); i++) {
        add_row(fusion, ((State *)list_nth(states, i))->call, list_nth(structs, i), i);
        fusion_end_part_if_long(fusion, &part);
    }
    row->add = end_function(fusion, &row->columns);
}

static char *least_blocks(const Fusion *fusion, const KappaProgram *program) {
    bool is_light = !program->shape.has_calls && !fusion->defined_routines && fusion->term_count <= MOST_LIGHT_TERMS;

    return fusion->least_blocks > 0 ? psprintf("%d", fusion->least_blocks)
                                    : psprintf("kappa_groups::least_blocks(%d)", is_light);
}

static char *kernel_source(Fusion *fusion, KappaProgram *program, const ReductionRequest *request,
                           const RowFunctions *row) {
    const char *declarations = declare_columns(fusion, row->columns);
    StringInfo source;

    fusion->has_spare_shared = request->compared_keys == 0;
    source = fusion_start_source(fusion, program, "steps/reduce");
    appendStringInfo(
        source,
        "using kappa_groups = kappa::detail::groups_for<kappa_key, kappa_state, %d, %d>;\n"
        "extern \"C\" __global__ void __launch_bounds__(kappa::detail::row_block_threads, %s) "
        "kappa_main(KappaFrame frame) {\n"
        "    kappa::detail::enter_layer(frame);\n"
        "    if (frame.reduction.phase != KAPPA_REDUCE_ROWS)\n"
        "        return kappa::detail::tend_groups<kappa_key, kappa_state>(frame);\n%s"
        "    kappa::detail::reduce_rows<kappa_groups>(frame, [&](int64_t row, auto use) {\n%s%s"
        "      use([&] {\n%s      }, [&] {\n%s      }, [&](kappa_state &state) {\n%s      });\n    });\n}\n",
        fusion->uses_scratch || strstr(source->data, "__shared__") ? MODEST_BLOCK_GROUPS_BYTES : BLOCK_GROUPS_BYTES,
        row->may_repeat_keys, least_blocks(fusion, program), fusion->setup->data, declarations,
        load_columns(fusion, row->columns, false), row->passes, row->key_of, row->add);
    return source->data;
}

KappaProgram *program_for_reduction(const ReductionRequest *request, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                    void *context) {
    Fusion *fusion = fusion_create(leaves, evaluate, context);
    KappaProgram *program = palloc(sizeof(KappaProgram));
    int cell_bytes;
    List *states = lay_out_cell(request, &cell_bytes);
    List *structs = NIL;
    List *keys = NIL;
    RowFunctions row = {0};

    fusion_limit(list_length(request->keys), MOST_KEYS, "grouping keys");
    *program = (KappaProgram){.name = request->aggregates ? ((KappaAggregate *)linitial(request->aggregates))->name
                                                          : "GROUP BY",
                              .shape = {.body = KAPPA_ROW}};
    fusion_set_inputs(fusion, request->inputs);
    for (int i = 0; i < list_length(request->keys); i++)
        keys = lappend(keys, nullable_value("a group", key_type(fusion, list_nth(request->keys, i))));
    for (int i = 0; i < list_length(states); i++)
        structs = lappend(structs,
                          unconstify(char *, fuse_aggregate(fusion, ((State *)list_nth(states, i))->aggregate, false)));
    define_key(fusion->definitions, keys, request->compared_keys);
    program->shape.has_tallies = can_tally(states, cell_bytes);
    define_state(fusion->definitions, structs, program->shape.has_tallies);
    set_outputs(program, keys, cell_bytes);

    fuse_row(fusion, request, states, structs, &row);
    program->device_source = kernel_source(fusion, program, request, &row);
    return program;
}

/* A user's state without INITCOND starts as that of min does: with the value, and whether there is one. */
static const char *finish(Fusion *fusion, const KappaAggregate *aggregate) {
    const char *name = aggregate->kind == STATE_USER
                           ? psprintf("kappa::aggregates::extreme<%s, false>", cpp_type(aggregate->type))
                           : fuse_aggregate(fusion, aggregate, false);

    if (!aggregate_finishes_on_device(aggregate, false))
        elog(ERROR, "aggregate %u cannot finish on the device", aggregate->oid);
    if (aggregate->value_type == NUMERICOID)
        fusion_include(fusion, NUMERIC_AGGREGATES_HEADER);
    return psprintf("%s::of(%s(), *(const %s::State *)(cell + %d))", aggregate_finisher(aggregate), name, name,
                    aggregate->cell_offset);
}

KappaProgram *program_for_finishing(const ReductionRequest *request, const KappaProgram *reduction) {
    KappaProgram *program = palloc(sizeof(KappaProgram));
    int key_count = list_length(request->keys);
    List *outputs = list_truncate(list_copy(reduction->outputs), key_count);
    KappaLeaves leaves;
    Fusion *fusion = fusion_create(&leaves, NULL, NULL);
    StringInfo source;
    FusionPart part;
    ListCell *cell;

    *program = (KappaProgram){.name = reduction->name, .shape = {.body = KAPPA_ROW}};
    foreach (cell, request->aggregates)
        outputs = lappend(outputs,
                          nullable_value("result", type_for_computing(((KappaAggregate *)lfirst(cell))->value_type)));
    program_set_outputs(program, outputs);
    fusion_set_inputs(fusion, reduction->outputs);
    fusion_add(fusion, "const char *cell = kappa::detail::entry_at(frame.inputs[0], %d, row);", key_count);
    part = fusion_start_part(fusion);
    for (int i = 0; i < list_length(outputs); i++) {
        fuse_store(fusion, program, i,
                   i < key_count ? fuse(fusion, list_nth(leaves.columns, i))
                                 : finish(fusion, list_nth(request->aggregates, i - key_count)));
        fusion_end_part_if_long(fusion, &part);
    }
    source = fusion_start_source(fusion, program, "sql/finals");
    generate_kernel(source, NULL, fusion->setup->data, fusion->step->data);
    program->device_source = source->data;
    return program;
}
