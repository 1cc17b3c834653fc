/* Reading pg_depend, and other rows of the catalog that PostgreSQL has no function for. */
#ifndef KAPPA_STORED_CATALOG_H
#define KAPPA_STORED_CATALOG_H

#include "access/htup_details.h"
#include "catalog/pg_depend.h"
#include "nodes/pg_list.h"

/* Copies of the rows that have this key in the first column of an index. */
List *catalog_rows(Oid catalog, Oid index, AttrNumber column, Oid key);

/* Form_pg_depend: what depends on an object, or on any of its class if `object` is InvalidOid. */
List *dependencies_on(Oid class, Oid object);
/* The objects of one class that an object depends on. */
List *referenced_by(Oid class, Oid object, Oid referenced_class);

/* InvalidOid if there is no such function. */
Oid language_of(Oid function);

/* The rule that holds a view's query; InvalidOid for another relation. */
Oid view_rule(Oid relation);

/* Appends an ObjectAddress, unless the list has it. */
List *add_address(List *addresses, Oid class, Oid object);
bool have_common_oid(List *some, List *others);

/* Whether kappa is installed in this database. */
bool database_has_kappa(void);

#endif
