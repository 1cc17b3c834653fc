/*
 * Rows that have been read ahead for a consumer that may stop at any of them. They are offered in growing portions, so
 * the work stays in proportion to what is fetched. When a portion fails, halves of it are offered, until the failing
 * row comes alone and first. An error in reading is raised when the rows before it have been taken.
 */
#ifndef KAPPA_BACKLOG_H
#define KAPPA_BACKLOG_H

#include "rows/reader.h"
#include "executor/hazards.h"

/* What one node knows about reading its child ahead. It outlasts the passes. */
typedef struct Foresight {
    Lookout lookout;
    Hazard worst;        /* with no node finished */
    const char *refusal; /* for EXPLAIN: why rows had to be read one at a time */
    /* If set, this is shown each batch that is read, and can end the portion there. */
    bool (*pauses)(const Batch *batch, void *context);
    void *context;
} Foresight;

void foresight_init(Foresight *foresight, Lookout lookout);

typedef struct Backlog Backlog;

/* For one pass over the reader, of at most `most_rows`. Lives in the current context. */
Backlog *backlog_create(Reader *reader, Foresight *foresight, int64 most_rows);

/* Returns the size of the next portion, or 0 at the end. It starts at the first row that has not been taken. */
int64 backlog_offer(Backlog *backlog);
/* The portion's rows, batch by batch, from `first_row` of each; then NULL. A batch may stand for a cached slice. */
const Batch *backlog_next(Backlog *backlog, int *first_row, CachedSlice *slice);
/* The first rows of the portion are done with. */
void backlog_take(Backlog *backlog, int64 rows);
/* One of the portion's other rows has failed. */
void backlog_narrow(Backlog *backlog);

bool backlog_has_failed(const Backlog *backlog);
/* For a consumer that has moved the plan past the place where it failed. */
void backlog_forgive(Backlog *backlog);

#endif
