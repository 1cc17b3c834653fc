/* Describing the steps of a run. Everything that a step names must outlive the run. */
#ifndef KAPPA_CLIENT_STEPS_H
#define KAPPA_CLIENT_STEPS_H

#include "codegen/program.h"

/* One function of a window. */
typedef struct KappaWindowCall {
    const KappaProgram *program;
    const KappaChunk *uniforms; /* NULL for none */
    KappaCall call;
} KappaWindowCall;

/* A step's input columns are the `program->outputs` of the step before it. A SORT leaves the columns as they are. */
typedef struct KappaStep {
    const KappaProgram *program; /* that of a SORT or a WINDOW has no source */
    const KappaChunk *uniforms;  /* NULL for none */
    KappaStepKind kind;
    KappaSort sort;       /* SORT */
    KappaJoinShape join;  /* JOIN */
    KappaSetShape sets;   /* ARM, EXPAND and MARK */
    KappaAsOfShape as_of; /* AS_OF, which also has `sort` and `passed` */
    int first_rows;       /* MAP: as in KappaOpenStep */
    List *passed;         /* WINDOW: the numbers of the input's columns that start its output */
    List *calls;          /* WINDOW: KappaWindowCall */
    bool collapses;       /* WINDOW: its calls are aggregates, and it gives one row for each partition */
    int expected_groups;  /* GROUPS */
} KappaStep;

/* A step that needs no more than its program. */
KappaStep *step_for_program(KappaStepKind kind, const KappaProgram *program, const KappaChunk *uniforms);
/* Reads the sort's keys, their counts, column_count and is_presorted. The rest follows from the next step. */
KappaStep *step_for_sort(KappaSort sort);
/* `inputs` has a KappaValue for each sorted column, up to the last that is passed. */
KappaStep *step_for_window(const char *name, List *inputs, List *passed, List *calls, bool collapses);
/* `inputs` has a KappaValue for each column. */
KappaStep *step_for_build(List *inputs);
KappaStep *step_for_arm(List *inputs);

/* Its one uniform is the range's id. */
KappaStep *step_for_load(const KappaChunk *uniforms);
/* Its one uniform is a KappaPagePlan, for chunks of so many columns. `name` is that of the run that gets them. */
KappaStep *step_for_pages(const char *name, const KappaChunk *uniforms, int column_count);

/* KappaProgram: those of the steps and of their calls. */
List *steps_programs(List *steps);
/* Model: those that they score with, each once. */
List *steps_models(List *steps);
bool steps_have(List *steps, KappaStepKind kind);
/* Whether there is more than one step, not counting a first SORT. A chain keeps to one engine. */
bool steps_are_chain(List *steps);

/* What a step that follows a SORT allocates for each sorted row. */
int step_row_bytes(const KappaStep *step);

#endif
