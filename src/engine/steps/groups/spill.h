/* The temporary file for the groups that do not fit the device. */
#ifndef KAPPA_ENGINE_SPILL_H
#define KAPPA_ENGINE_SPILL_H

#include "engine/runs/code.h"

typedef struct Spill {
    int64_t limit; /* negative for none */
    int64_t bytes; /* 0 without a file */
    int fd;
} Spill;

/* An OutputHandler, whose context is the Spill. */
void spill_write(void *context, KappaChunk *output, const KappaFrame *frame);
void spill_read(const Spill *spill, const Run *run, OutputHandler handle, void *context);
void spill_drop(Spill *spill);

#endif
