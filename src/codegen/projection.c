/* A map: a kernel that turns each row that passes the filters into a row of output. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "codegen/fusion.h"
#include "codegen/generate.h"

void fuse_store(Fusion *fusion, const KappaProgram *program, int index, const char *value) {
    const char *type = cpp_type(((KappaValue *)list_nth(program->outputs, index))->type);
    const char *output = psprintf("kappa::detail::output<%s>(frame.output, %d)", type, index);

    fusion_add(fusion, "%s.store(place, %s);", fusion_load(fusion, "output", index, output, true), value);
}

/* A composite's struct has the names that its owner chose, and is defined only for the functions that take it. */
static void pass_composite(Fusion *fusion, const Var *column, int index) {
    const KappaValue *input = fusion_input(fusion, column);
    const char *type = psprintf("kappa::detail::opaque<%d, %d>", input->type->width, input->type->align);

    fusion_add(fusion,
               "kappa::detail::output<%s>(frame.output, %d).store(place, kappa::detail::input<%s>(frame.inputs[0], "
               "%d).value_or_null(row));",
               type, index, type, fusion_column_index(fusion, column));
}

static KappaProgram *project(Fusion *fusion, List *filters, List *outputs) {
    KappaProgram *program = palloc(sizeof(KappaProgram));
    List *columns = NIL;
    StringInfo source;
    FusionPart part;
    ListCell *cell;

    *program = (KappaProgram){.name = "SELECT", .shape = {.body = KAPPA_ROW, .is_sparse = filters != NIL}};
    foreach (cell, outputs)
        columns = lappend(columns, IsA(lfirst(cell), Var) ? fusion_input(fusion, lfirst(cell))
                                                          : nullable_value("result", type_of(lfirst(cell))));
    program_set_outputs(program, columns);

    fusion->notes_rows = true;
    fuse_filters(fusion, filters);
    if (filters)
        fusion_add(fusion, "place = kappa::detail::place_survivor(frame.output, row);");
    part = fusion_start_part(fusion);
    for (int i = 0; i < list_length(outputs); i++) {
        Expr *output = list_nth(outputs, i);

        if (IsA(output, Var) && fusion_input(fusion, (Var *)output)->type->kind == TYPE_COMPOSITE)
            pass_composite(fusion, (Var *)output, i);
        else
            fuse_store(fusion, program, i, fuse(fusion, output));
        fusion_end_part_if_long(fusion, &part);
    }
    source = fusion_start_source(fusion, program, "sql/builtins");
    generate_kernel(source, NULL, fusion->setup->data, fusion->step->data);
    program->device_source = source->data;
    program->inputs = fusion->inputs;
    return program;
}

KappaProgram *program_for_projection(List *inputs, List *filters, List *outputs, KappaLeaves *leaves,
                                     ConstantEvaluator evaluate, void *context) {
    Fusion *fusion = fusion_create(leaves, evaluate, context);

    fusion_set_inputs(fusion, inputs);
    return project(fusion, filters, outputs);
}

static bool add_inputs(Node *node, void *context) {
    Fusion *fusion = context;

    if (!node || !IsA(node, Var))
        return expression_tree_walker(node, add_inputs, fusion);
    for (int i = 0; i < list_length(fusion->leaves->columns); i++)
        if (((Var *)list_nth(fusion->leaves->columns, i))->varattno == ((Var *)node)->varattno)
            return false;
    fusion->leaves->columns = lappend(fusion->leaves->columns, node);
    fusion->inputs = lappend(fusion->inputs, nullable_value("result", type_of((Expr *)node)));
    return false;
}

KappaProgram *program_for_expressions(List *filters, List *outputs, KappaLeaves *leaves, ConstantEvaluator evaluate,
                                      void *context) {
    Fusion *fusion = fusion_create(leaves, evaluate, context);

    add_inputs((Node *)list_make2(filters, outputs), fusion);
    return project(fusion, filters, outputs);
}
