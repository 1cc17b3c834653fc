/*
 * The calls of kappa.table and kappa.query in a stored parse tree. To bind one is to resolve the names in its text, and
 * to write the text back as pg_dump would write a view, so that it means the same under any search_path.
 */
#ifndef KAPPA_STORED_BINDING_H
#define KAPPA_STORED_BINDING_H

#include "catalog/objectaddress.h"

typedef struct Bindings {
    List *calls;       /* a call in another's text comes before it */
    bool has_computed; /* the names of some call are known only when it runs */
} Bindings;

/* kappa.table and kappa.query. */
List *input_constructors(void);

/* Resolves names by the current search_path, and adds the tree's calls. They keep pointing into the tree. */
void bindings_read(Bindings *bindings, Node *tree);
/* Writes today's names into the calls, and returns whether that changed any. */
bool bindings_write(const Bindings *bindings);

void bindings_record_dependencies(const Bindings *bindings, const ObjectAddress *object);
/* The OIDs of the relations that the texts name. */
List *bindings_relations(const Bindings *bindings);

#endif
