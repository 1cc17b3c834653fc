/* Casts that the page reader applies to a whole column, with the same results as PostgreSQL's. */
#ifndef KAPPA_CASTS_H
#define KAPPA_CASTS_H

#include "columns/batch.h"

bool cast_is_columnar(Oid function);
void cast_column(Oid function, BatchColumn *column, int rows);

#endif
