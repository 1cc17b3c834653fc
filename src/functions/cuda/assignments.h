/* The edits that make C++ treat NULL and assignments as a user of SQL expects. */
#ifndef KAPPA_ASSIGNMENTS_H
#define KAPPA_ASSIGNMENTS_H

#include "functions/definition.h"

/* Replaces the function's declarations and body. Call it once its signature, pragmas and text are known. */
void rewrite_assignments(KappaFunction *function);

#endif
