/* The supervisor's side of compiling in the background: a `kappa-engine compile` for each request, a few at a time. */
#ifndef KAPPA_COMPILERS_H
#define KAPPA_COMPILERS_H

#include "datatype/timestamp.h"

void compilers_forget(void);
void compilers_tend(TimestampTz now);
void compilers_bury(pid_t pid);
void compilers_kill(void);

#endif
