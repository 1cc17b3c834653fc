/* Which of PostgreSQL's functions a kernel can compute exactly as it does. */
#ifndef KAPPA_BUILTINS_H
#define KAPPA_BUILTINS_H

/* The strict C++ function in kappa/builtins.cuh that does the same, or NULL. */
const char *builtin_function(Oid function);

#endif
