/* Text does not follow a rename by itself. So it is read under the old names, and written back under the new. */
#ifndef KAPPA_STORED_RENAMES_H
#define KAPPA_STORED_RENAMES_H

#include "nodes/pg_list.h"

typedef struct Renaming Renaming;

/* NULL unless the command changes a name that an input or a pragma could have. */
Renaming *renaming_begin(Node *command);
void renaming_finish(const Renaming *renaming);

/* Makes a cuda function depend on the types that its input pragmas name. */
void record_pragma_types(Oid function);
/* The OIDs of all functions that take a kappa.input. */
List *table_functions(void);

#endif
