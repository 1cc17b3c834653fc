/* Reads cuda functions from the catalog, and caches them for the connection. */
#ifndef KAPPA_FUNCTION_H
#define KAPPA_FUNCTION_H

#include "functions/cuda/language.h"
#include "functions/definition.h"

/* Cached. The result lasts to the end of the transaction, even if the function is replaced. */
KappaFunction *function_lookup(Oid oid);

#endif
