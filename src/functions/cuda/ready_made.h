/* Which functions are kappa's own, and so may run in the shared engine. */
#ifndef KAPPA_READY_MADE_H
#define KAPPA_READY_MADE_H

/* Whether a function or module belongs to the extension, and has a source that this build ships. */
bool is_ready_made(Oid function, const char *source);

#endif
