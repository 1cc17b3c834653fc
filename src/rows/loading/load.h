/* Bringing a table's ranges up to date. */
#ifndef KAPPA_CACHE_LOAD_H
#define KAPPA_CACHE_LOAD_H

#include "cache/columns.h"

/* Pages [first, end), of which some are all-visible and none is in a range. */
typedef struct Gap {
    Oid relation;
    BlockNumber first;
    BlockNumber end;
} Gap;

/* load.c */
/* Drops the ranges that are stale or have other columns or devices than were chosen, and returns the Gaps. */
List *renew_ranges(Relation relation, bool counts_as_use);
/* Makes room from ranges that were last used before `cutoff`. False if that was not enough. */
bool load_gap(const Gap *gap, TimestampTz cutoff);

/* parallel.c: the same for many, on tables that this transaction has locked. */
bool load_gaps(List *gaps, TimestampTz cutoff);

#endif
