/* Splits a source into declarations, pragmas and body, and rewrites what only nvcc understands. See README.md. */
#ifndef KAPPA_SCANNER_H
#define KAPPA_SCANNER_H

#include "functions/cuda/scanner/scan_types.h"

/* A module is all declarations. */
ScanResult *scan_source(const ScanSource *source, const ScanCallbacks *callbacks);

/* The modules that a text includes directly. It never fails, and uses only `allocate`. */
ScanItem *scan_module_names(const char *text, const ScanCallbacks *callbacks);

#endif
