/* What of the cache a role's engine may map. A raw pointer reaches all that is mapped, whatever the query names. */
#ifndef KAPPA_PRIVILEGES_H
#define KAPPA_PRIVILEGES_H

#include "access/attnum.h"
#include "utils/relcache.h"

#define ALL_COLUMNS InvalidAttrNumber

/* Whether the role can select every row of the column, from the table itself or from a parent. A view does not count.
 */
bool role_may_read(Oid role, Oid relation, AttrNumber attribute);
/* Of the table or a parent. */
bool has_row_security(Oid relation);
bool has_column_grants(Relation relation);

#endif
