/* What the generators of device, host and fused source share. */
#ifndef KAPPA_GENERATE_H
#define KAPPA_GENERATE_H

#include "codegen/program.h"

/* The C++ type, by a name that no argument can hide. A composite needs generate_composites first. */
const char *cpp_type(const KappaType *type);

/* The same, inside kappa::optional if the value is nullable. */
const char *cpp_value_type(const KappaValue *value);

/* A C++ string literal, with its quotes. */
const char *cpp_string(const char *text);

/* Makes the compiler count the next line as this line of the function. */
void generate_line(StringInfo out, const KappaFunction *function, int line);

/* A copy of a function's options, with the one that kappa.debug adds. */
char *compiler_options(const char *chosen);

/* The macros that tell kappa's headers about the database. */
void generate_environment(StringInfo out);

/* Defines a struct for each composite that the functions' arguments, input columns and results use. */
void generate_composites(StringInfo out, List *functions);

/* Declares a `constant` argument as a constexpr variable with exactly this value. */
void generate_constant(StringInfo out, const KappaValue *argument, NullableDatum value);

/*
 * These two give a statement to follow a call of the body, or "". The first keeps a date or timestamp in `target`
 * infinite if it was computed from an infinite argument; `names` has the value of each argument, or NULL. The second
 * fails if a host or WINDOW body does not even mention a result column, which would otherwise be all zeros.
 */
const char *keep_infinite(const KappaFunction *function, const KappaValue *result, const char *target, List *names);
const char *refuse_unwritten_results(const KappaFunction *function);

/* Sets outputs, output_columns and shape.output_count. Set shape.is_sparse first: it adds the origin. */
void program_set_outputs(KappaProgram *program, List *outputs);

/* Whether the body runs for one row of arguments at a time, so that an error can show them. */
static inline bool has_row_arguments(const KappaFunction *function) {
    return !function->is_table && !function->is_window && function->body != KAPPA_HOST;
}

static inline bool may_accumulate(const KappaFunction *function) {
    return function->has_globals &&
           (strstr(function->device_declarations, "atomic") || strstr(function->body_text, "atomic"));
}

/* Goes before the prelude of a kernel that calls note_row. */
void generate_row_notes(StringInfo out, const KappaFunction *function);

/* The start of every device source: kappa's headers, and the functions' composites. */
void generate_device_prelude(StringInfo out, List *functions);

/* For a table or WINDOW function; for any host body, just its declarations. With `any_emit`, emit takes anything. */
char *generate_device_source(const KappaFunction *function, const NullableDatum *constants, List *outputs,
                             bool any_emit);

/*
 * A plain function's row or team body, as the C++ function `name`. It takes the arguments that are not constant, and
 * returns its result as a kappa::optional; with OUT parameters it returns nothing, and takes a reference to each.
 */
void generate_plain_body(StringInfo out, const KappaFunction *function, const NullableDatum *constants,
                         const char *name);

/* These bracket a function's text, so that its macros reach nothing else. */
void generate_save_macros(StringInfo out, const KappaFunction *function);
void generate_restore_macros(StringInfo out, const KappaFunction *function);

/* After a function's text: makes the compiler count lines as the generated source has them. */
void generate_own_lines(StringInfo out);

/* kappa_main, for rows if there is no function. `setup` sees `frame`; `step` also sees `row`, and `place`, which counts
 * from frame.first. */
void generate_kernel(StringInfo out, const KappaFunction *function, const char *setup, const char *step);

/* The C++ type of an `emit` for these KappaValues. */
const char *emitter_type(List *outputs);

/* Adds to a list with commas. */
void append_item(StringInfo list, const char *item);

#endif
