/* Turning an analyzed input back into the arguments of kappa.table or kappa.query. */
#ifndef KAPPA_STORED_DEPARSE_H
#define KAPPA_STORED_DEPARSE_H

#include "executor/table/input.h"

/* In the order of those arguments. NULL for one that is NULL, or that is a regclass. */
enum { INPUT_SOURCE, INPUT_PARTITION_BY, INPUT_ORDER_BY, INPUT_TEXTS };

/*
 * A table function finds its columns and keys by name. So if one of a kappa.table's `columns` has been renamed since it
 * was analyzed, the texts are those of a kappa.query that gives it the old name.
 */
void input_deparse(const InputQuery *input, List *columns, char *texts[INPUT_TEXTS]);

/* Must come first: the parser has made 'today' a fixed date, whereas the text meant the day on which it runs. */
void input_keep_relative_times(InputQuery *input);

static inline RangeTblEntry *input_source(const InputQuery *input) {
    return linitial_node(RangeTblEntry, input->query->rtable);
}

#endif
