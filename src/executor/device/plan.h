/* KappaPlan, for the rest of the executor. plan/operator.h describes its plan. */
#ifndef KAPPA_DEVICE_PLAN_H
#define KAPPA_DEVICE_PLAN_H

#include "nodes/execnodes.h"

/* Whether all its rows are stored, so that fetching them runs nothing below it. */
bool device_plan_is_stored(const PlanState *node);
/* PlanState: what feeds it. */
List *device_plan_sources(const PlanState *node);

/* Readies the fallback, which most statements never need. NULL if there is none. */
PlanState *device_plan_fallback(PlanState *node);

void device_plan_init(void);

#endif
