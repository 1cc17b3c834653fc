/* A rule, a function or a policy whose parse trees call kappa.table or kappa.query. A view is its rule. */
#ifndef KAPPA_STORED_DEFINITION_H
#define KAPPA_STORED_DEFINITION_H

#include "ddl/binding.h"

#define DEFINITION_TREES 2

typedef struct Definition {
    ObjectAddress address;
    Oid relation; /* that a rule or policy belongs to */
    Oid schema;
    Oid owner;
    char *stored[DEFINITION_TREES]; /* as the catalog had them */
    Node *trees[DEFINITION_TREES];
    Bindings bindings;
    bool is_rewritten;      /* `trees` differ from `stored` */
    bool needs_search_path; /* `stored` has names without their schemas */
} Definition;

bool may_be_definition(Oid class);
/* ObjectAddresses of all in this database. */
List *definitions_list(void);
/* NULL if the object has no such call, or is gone. */
Definition *definition_load(Oid class, Oid object);

/* Binds the trees as the current role, by the current search_path. */
void definition_bind(Definition *definition);
/*
 * The same as the owner, for a definition that may be unbound, as those of kappa 0.1 are. False if its names cannot be
 * resolved. It takes `search_path` for such a one, or guesses if that is NULL. Keeps no lock.
 */
bool definition_try_to_bind(Definition *definition, const char *search_path);

/* Writes the trees to the catalog. False if another transaction has changed them. */
bool definition_save(const Definition *definition);
/* Names a view rather than its rule. */
char *definition_describe(const Definition *definition);

#endif
