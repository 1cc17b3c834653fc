/* Time zones as the tables that kappa/sql/zones.cuh reads. */
#ifndef KAPPA_CALENDAR_ZONES_H
#define KAPPA_CALENDAR_ZONES_H

#include "nodes/primnodes.h"
#include "pgtime.h"

/* What AT TIME ZONE takes the name for now. NULL if nothing, or an abbreviation whose meaning has changed. */
pg_tz *zone_named(const text *name);

/* An int8[]. With the table of NULL, a kernel fails for every value. */
Const *zone_table(pg_tz *zone);

#endif
