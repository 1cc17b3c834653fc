/* What the rest of kappa may ask about the devices, without a lease. */
#ifndef KAPPA_DEVICES_H
#define KAPPA_DEVICES_H

typedef enum DeviceKind {
    DEVICE_UNKNOWN, /* for a moment after the server has started, while it looks for GPUs */
    DEVICE_UNUSABLE,
    DEVICE_CPU, /* also a list that has the CPU among GPUs */
    DEVICE_GPU
} DeviceKind;

/* What kappa.device means now. Neither waits nor throws, even if kappa was not preloaded. */
DeviceKind device_kind(void);

/* How many engines kappa.device asks for. */
int engines_wanted(void);
/* "cpu", or "gpu 0 (its name)". */
char *device_describe(int device);

#endif
