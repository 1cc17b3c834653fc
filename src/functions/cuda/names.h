/* SQL names in generated code. */
#ifndef KAPPA_NAMES_H
#define KAPPA_NAMES_H

#include "functions/cuda/scanner/scanner.h"
#include "functions/definition.h"

/* A name that is safe as the file name of a #line directive, and easy to find in a compiler's output. */
char *label_for(const char *name);
/* A C++ identifier for any SQL name. */
char *identifier_for(const char *name);

/* Refuses a list of KappaValue in which different names, or a composite's fields, have the same identifier. */
void require_distinct_identifiers(List *values);

/* The KappaValues that are variables of the body: the arguments, and any OUT parameters. */
List *variables_of(const KappaFunction *function);

/* Sets the aliases, and returns the body's text with them: `rows` means `rows_` in a body that never mentions that. */
char *with_sql_names(KappaFunction *function, const ScanResult *scanned);

/* For CREATE FUNCTION: refuses or names each SQL name that the source uses, where C++ gives it another meaning. */
void report_misread_names(const KappaFunction *function, const ScanResult *scanned);

#endif
