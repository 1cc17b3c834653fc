/* A table function's input: the kappa.input handle, and the query that it stands for. */
#ifndef KAPPA_INPUT_H
#define KAPPA_INPUT_H

#include "nodes/params.h"
#include "nodes/parsenodes.h"

#include "executor/pack.h"

/* What partition_by and order_by call the rows of a kappa.query. */
#define INPUT_ALIAS "input"

typedef struct InputHandle {
    uint64 token;
    Oid role;
    Oid relation;
    char *sql; /* instead of a relation */
    char *partition_by;
    char *order_by;
    ParamListInfo parameters;
} InputHandle;

typedef struct InputQuery {
    const InputHandle *handle;
    const KappaFunction *function;
    List *columns; /* KappaValues, as they are packed */
    Query *query;  /* selects the declared columns, then the keys, then what else it takes to sort; but does not sort */
    List *keys;
    List *key_names;         /* char *; NULL for a key that is not a plain column */
    List *partition_clauses; /* SortGroupClause */
    List *order_clauses;
} InputQuery;

typedef struct InputPlan {
    const InputHandle *handle;
    PlannedStmt *statement;
    PackRequest request;
    const char *sort_refusal; /* why PACK_UNSORTED will not do */
} InputPlan;

/* handle.c */
const InputHandle *input_resolve(Datum token);

/* What `args` supplies. Without a row, only the types. */
ParamListInfo input_parameters(TupleDesc descriptor, HeapTupleHeader row);

/* query.c. Without a function and its argument, the query selects no declared column. */
InputQuery *input_analyze(const InputHandle *handle, const KappaFunction *function, const KappaValue *argument);
/* Whether partition_by and order_by have nothing but columns. */
bool input_names_only_columns(const InputHandle *handle);

/* input.c */
InputPlan *input_plan(const InputQuery *input, int index, PackKind kind);
/* Runs the query, and sends its rows to the run. */
void input_pack(const InputPlan *plan, Packing *packing);
const KappaValue *input_argument(const KappaFunction *function, int input, int *position);

#endif
