/* How much of a node's output the plan above it will take. */
#ifndef KAPPA_CONSUMPTION_H
#define KAPPA_CONSUMPTION_H

#include "nodes/execnodes.h"

/* In the order of how little is certain. */
typedef enum Appetite {
    TAKES_ALL,
    TAKES_WHAT_CLIENT_ASKS, /* all, unless the rows are fetched a few at a time */
    TAKES_SOME
} Appetite;

typedef struct Consumption {
    Appetite appetite;
    bool is_rescanned;
} Consumption;

/* As a plan holds it. */
static inline List *consumption_list(Consumption consumption) {
    return list_make2_int(consumption.appetite, consumption.is_rescanned);
}

static inline Consumption consumption_of(const List *list) {
    return (Consumption){linitial_int(list), lsecond_int(list)};
}

/* While the statement runs. */
bool may_stop_early(Consumption consumption, const EState *estate);

#endif
