/* What kappa's hooks remember about the statement that is being planned. */
#ifndef KAPPA_STATEMENT_H
#define KAPPA_STATEMENT_H

#include "nodes/pg_list.h"

typedef struct Statement {
    bool is_cursor;
    bool is_baseline;   /* only its cost in PostgreSQL is wanted, so no plain SQL is planned for the device */
    bool is_unnested;   /* it is the copy whose subqueries have become joins */
    bool has_extension; /* kappa's, which has been found in the database */
    bool is_offered;    /* its outermost level, as plain SQL to the device, whether or not that has won */
    bool has_device_plan;
    bool has_device_join;
    bool has_dropped_grouping_map;
    List *join_ways;         /* of the join search that is under way */
    List *levels;            /* what paths/offload.c has found out about each query level */
    List *empty_levels;      /* PlannerInfo: those that group rows which are known not to exist */
    List *device_conditions; /* RestrictInfo: those that the device has been found to have */
    List *relations;         /* DeviceRelation: at most one for each rel */
    List *dependencies;      /* PlanInvalItem: what the routines that it calls use */
    List *unbatched;         /* String: each cuda call that goes to the device alone, and why */
    List *not_offloaded;     /* String: why plain SQL stays in PostgreSQL against the user's evident wish */
} Statement;

/* NULL unless kappa's hook is planning one. */
Statement *planned_statement(void);
void statement_switch(Statement *statement);

/* Whether it is planned for EXPLAIN, which alone shows the notes. */
bool is_explained(void);
void note_unbatched_call(Oid function, const char *reason);

#endif
