/* How an engine ends. */
#ifndef KAPPA_ENGINE_CRASH_H
#define KAPPA_ENGINE_CRASH_H

#include "engine/util.h"

void crash_prepare(void);
void crash_note_failure(void);
void crash_note_nvrtc(bool is_running);

#endif
