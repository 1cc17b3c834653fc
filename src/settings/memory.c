#include "postgres.h"

#include "settings.h"
#include "settings/memory.h"

const int64 *device_capacities[DEVICE_COUNT];

/* The CPU's memory is also PostgreSQL's and the operating system's. */
int64 capacity_for(int device, int64 memory) {
    if (kappa_device_memory != FOLLOWS_DEVICE)
        return Min((int64)kappa_device_memory * 1024, memory);
    return device == CPU_DEVICE ? memory / 2 : memory;
}

/* The CPU's, if none of the devices is known. */
static int64 least_capacity(DeviceSet devices) {
    int64 least = PG_INT64_MAX;

    for (int device = 0; device_capacities[0] && device < DEVICE_COUNT; device++)
        if (*device_capacities[device] > 0 &&
            ((devices & DEVICE_BIT(device)) || (device == CPU_DEVICE && least == PG_INT64_MAX)))
            least = Min(least, *device_capacities[device]);
    return least;
}

int64 device_limit_bytes(void) {
    DeviceSet devices = 0;
    DeviceChoice choice;
    int64 capacity;

    device_choice_parse(device_in_effect(), &choice);
    for (int i = 0; i < choice.count; i++)
        devices |= choice.entries[i];
    capacity = least_capacity(devices ? devices : DEVICE_BIT(KAPPA_MAX_GPUS) - 1);
    return kappa_device_memory_limit == FOLLOWS_DEVICE ? capacity / 2
                                                       : Min((int64)kappa_device_memory_limit * 1024, capacity);
}

/* Statements cannot evict the cache, so it always leaves them a quarter. */
int64 cache_limit_bytes(DeviceSet devices) {
    int64 capacity = least_capacity(devices);

    return kappa_cache_size == FOLLOWS_DEVICE ? capacity / 2 : Min((int64)kappa_cache_size * 1024, capacity / 4 * 3);
}
