/*
 * Whose an engine is. A kernel with a raw pointer can read or damage whatever its engine holds or once held, so an
 * engine serves one owner for its whole life.
 */
#ifndef KAPPA_OWNER_H
#define KAPPA_OWNER_H

#include "executor/execdesc.h"

/* Every role that has a say in what a statement reads, or in what it passes to a kernel. */
typedef struct Owner {
    Oid database;
    Oid session_role;
    Oid set_role;
    Oid current_role; /* differs from that in a SECURITY DEFINER function, an index expression and the like */
    Oid cursor_role;  /* that opened the cursor, if it is neither of the last two */
} Owner;

/* Runs the code that kappa has generated or ships, for any role, and loads the table cache. */
#define KAPPA_ITSELF ((Owner){InvalidOid})

static inline bool owner_equals(Owner a, Owner b) {
    return memcmp(&a, &b, sizeof(Owner)) == 0;
}

static inline bool owner_is_kappa(Owner owner) {
    return !OidIsValid(owner.database);
}

/* The role whose privileges were checked for the statement. */
static inline Oid owner_reader(Owner owner) {
    return OidIsValid(owner.cursor_role) ? owner.cursor_role : owner.current_role;
}

/* That started the innermost running executor. scope.c keeps it. */
extern Oid executor_role;

Owner owner_now(void);
void owner_note_executor(const QueryDesc *query);
Oid owner_of_executor(const QueryDesc *query);

#endif
