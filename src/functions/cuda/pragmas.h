/* The meaning of "#pragma kappa" lines. */
#ifndef KAPPA_PRAGMAS_H
#define KAPPA_PRAGMAS_H

#include "catalog/pg_proc.h"

#include "functions/cuda/scanner/scanner.h"
#include "functions/definition.h"

/* Applies them to a function whose arguments and results are known. Allocates in the current context. */
void pragmas_apply(KappaFunction *function, Form_pg_proc procedure, const ScanItem *pragmas);

/* Joins strings, each followed by a newline. */
char *join_lines(List *strings);

/* Adds a copy of a string to a list that does not have it yet. */
List *append_unique_string(List *strings, const char *string);

#endif
