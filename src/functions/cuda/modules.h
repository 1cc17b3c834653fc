/* Sources in the catalog, and the modules that they include. */
#ifndef KAPPA_MODULES_H
#define KAPPA_MODULES_H

#include "access/htup.h"

#include "functions/cuda/scanner/scanner.h"

bool has_users_code(HeapTuple procedure);

/* Keeps a module in use from being renamed or moved. */
void guard_modules(Oid class, Oid altered);

/* Whether a type is the one of this name in schema kappa. */
bool is_kappa_type(Oid type, const char *name);

/* These take a row of pg_proc, and allocate in the current context. */
bool is_module(HeapTuple procedure);
ScanResult *scan_procedure(HeapTuple procedure);
void record_module_dependencies(HeapTuple procedure);

/* Reports a line of a function or module, at one of ereport's levels. */
void report_in_source(int level, const ScanError *error);

/* Makes every connection plan again the queries that call a function which includes this module. */
void invalidate_module_users(Oid module);

#endif
