/* The C++ source of a host body. */
#ifndef KAPPA_GENERATE_HOST_H
#define KAPPA_GENERATE_HOST_H

#include "codegen/program.h"

/* Arguments as for program_for_function. With `any_emit`, emit takes anything, and the source must not be run. */
char *generate_host_source(const KappaFunction *function, const NullableDatum *constants, List *outputs, bool any_emit);

#endif
