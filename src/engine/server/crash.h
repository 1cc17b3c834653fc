/* How an engine ends, and whose fault that was. */
#ifndef KAPPA_ENGINE_CRASH_H
#define KAPPA_ENGINE_CRASH_H

#include "engine/util.h"

struct Run;

void crash_prepare(void);
void crash_note_failure(void);
void engine_condemn(const char *sqlstate, const char *format, ...) __attribute__((format(printf, 2, 3)));
void engine_end(const char *sqlstate, const char *format, ...) __attribute__((noreturn, format(printf, 2, 3)));

/* blame.c */
void blame_start_work(struct Run *run);
void blame_end_work(struct Run *run);
void blame_forget(const struct Run *run);
void blame_name_suspects(KappaStatus *status, bool is_own_thread);
void blame_device_fault(const struct Run *run);
bool blame_finds_failed_work(void);

#endif
