/* Whose code is at work. A fault takes every run down, but its error must name the function that caused it. */
#ifndef KAPPA_ENGINE_BLAME_H
#define KAPPA_ENGINE_BLAME_H

#include "engine/util.h"

/* A program is known by its status. */
void blame_start_work(const KappaStatus *status, const char *name);
void blame_end_work(const KappaStatus *status);
void blame_forget(const KappaStatus *status);
void blame_name_suspects(KappaStatus *status, bool is_own_thread);
void blame_device_fault(const char *run_name);
bool blame_finds_failed_work(void);

#endif
