/* Raising what an engine has reported about a run. */
#ifndef KAPPA_POOL_ERRORS_H
#define KAPPA_POOL_ERRORS_H

#include "client/steps.h"

/* As report_failure, and the options let it tell which function failed, and for which row. */
void report_run_failure(const char *name, const KappaStep *step, const KappaStatus *status, const char *detail,
                        int64 detail_bytes) __attribute__((noreturn));

#endif
