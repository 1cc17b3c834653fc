/* What kappa.device and kappa.stored_device can say, whichever devices there are. */
#ifndef KAPPA_DEVICE_CHOICE_H
#define KAPPA_DEVICE_CHOICE_H

#include "protocol/messages.h"

/* GPUs have their own numbers, and the CPU comes after them. */
#define CPU_DEVICE KAPPA_MAX_GPUS
#define DEVICE_COUNT (KAPPA_MAX_GPUS + 1)

/* The highest kappa.max_engines. */
#define MAX_ENGINES 128
/* The most engines that a process uses at once, and so the most entries in kappa.device. */
#define MAX_LEASED 16

typedef uint32 DeviceSet;

#define DEVICE_BIT(device) ((DeviceSet)1 << (device))

typedef struct DeviceChoice {
    enum { CHOOSE_AUTO, CHOOSE_GPUS, CHOOSE_LISTED } kind;
    int count; /* 0 unless they are listed */
    DeviceSet entries[MAX_LEASED];
} DeviceChoice;

bool device_choice_parse(const char *text, DeviceChoice *choice);

#endif
