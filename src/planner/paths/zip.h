/*
 * In PostgreSQL's own Agg a cuda aggregate would send each row alone. So where the device lacks another aggregate, each
 * of the two reads the input for its own calls, and a KappaZip puts their groups side by side.
 */
#ifndef KAPPA_PATHS_ZIP_H
#define KAPPA_PATHS_ZIP_H

#include "planner/paths/device_path.h"

List *cuda_calls_for_device(const DeviceRelation *aggregation, bool takes_distinct);

/* The aggregation with only these calls, and a rel of its own that has no path yet. NULL if it cannot be divided. */
DeviceRelation *part_for_device(const DeviceRelation *aggregation, List *calls);

/* Takes the path that the part has got, and has PostgreSQL compute the other calls. */
Path *zipped_path(const DeviceRelation *aggregation, List *calls, const DeviceRelation *part, RelOptInfo *input);

#endif
