/* After a spill, on several engines, or where equal keys differ in their bytes, one group can come back in parts. */
#ifndef KAPPA_DEVICE_MERGE_H
#define KAPPA_DEVICE_MERGE_H

#include "nodes/execnodes.h"

#include "executor/device/store.h"
#include "plan/operator.h"

/*
 * Has the run merge the stored groups whose keys SQL finds equal, and leaves the result in the store. False if one
 * group does not fit on the device.
 */
bool merge_groups(Store *store, KappaRun *run, const KappaProgram *program, const Operator *aggregation,
                  PlanState *node);

#endif
