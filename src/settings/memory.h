/* The limits on device memory, whose defaults follow the size of the device. */
#ifndef KAPPA_SETTINGS_MEMORY_H
#define KAPPA_SETTINGS_MEMORY_H

#include "settings/device_choice.h"

/* Where the ledgers say what kappa may take of each device: 0 of one that is absent, unusable or not found yet. */
extern const int64 *device_capacities[DEVICE_COUNT];

/* For a device with so much memory. */
int64 capacity_for(int device, int64 memory);

/* A statement's limit on each device of kappa.device. */
int64 device_limit_bytes(void);
/* The table cache's on each of these. */
int64 cache_limit_bytes(DeviceSet devices);

#endif
