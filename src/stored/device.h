/* Keeps what indexes, generated columns, partition keys and constraints compute from depending on the session. */
#ifndef KAPPA_STORED_DEVICE_H
#define KAPPA_STORED_DEVICE_H

#include "fmgr.h"

/* Whether a single call must run on kappa.stored_device. */
bool call_is_stored(FunctionCallInfo fcinfo);

void stored_device_init(void);

#endif
