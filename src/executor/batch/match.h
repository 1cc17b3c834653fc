/* The nodes that finish an outer, semi or anti join whose filter is computed on the device. */
#ifndef KAPPA_MATCH_H
#define KAPPA_MATCH_H

#include "executor/nodes.h"

/* KappaNumber adds a last column that numbers its child's rows. */
extern const CustomScanMethods kappa_number_methods;

/*
 * KappaMatch reads pairs of rows, of which those of one outer row come together. A side's number is NULL where the
 * other side's row has no pair. custom_private holds the rules, and the positions of the inner side's values.
 * custom_exprs says whether a pair matches. Where only a first match counts, the child is a KappaTry.
 */
enum { JOIN_OUTER_NUMBER, JOIN_INNER_NUMBER, JOIN_FIRST_VALUE };
enum { JOIN_RULES, JOIN_INNER_COLUMNS };

enum {
    JOIN_RETURNS_MATCHES = 1 << 0,
    JOIN_ONCE_FOR_OUTER = 1 << 1, /* only each row's first match */
    JOIN_ONCE_FOR_INNER = 1 << 2,
    JOIN_KEEPS_OUTER = 1 << 3, /* each row without a match, with NULLs for the other side */
    JOIN_KEEPS_INNER = 1 << 4,
};

/* A semi or an anti join. */
static inline bool stops_at_outer_match(int rules) {
    return (rules & JOIN_ONCE_FOR_OUTER) || rules == JOIN_KEEPS_OUTER;
}

#endif
