/* No column may hold a kappa.input. It would mean nothing after its transaction, and no dump of it could be restored.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "executor/table/unstorable.h"
#include "functions/cuda/modules.h"

/* Composite types and views have columns too, so no row type can hold one. That leaves domains and arrays. */
static bool holds_input(Oid type) {
    for (; type >= FirstNormalObjectId; type = get_element_type(type))
        if (is_kappa_type(type = getBaseType(type), "input"))
            return true;
    return false;
}

/* With column 0, checks them all. The system cache does not show the running command's changes yet. */
static void check_columns(Oid relation, int column) {
    Relation catalog = table_open(AttributeRelationId, AccessShareLock);
    ScanKeyData keys[2];
    SysScanDesc scan;

    ScanKeyInit(&keys[0], Anum_pg_attribute_attrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relation));
    ScanKeyInit(&keys[1], Anum_pg_attribute_attnum, BTEqualStrategyNumber, F_INT2EQ, Int16GetDatum(column));
    scan = systable_beginscan(catalog, AttributeRelidNumIndexId, true, SnapshotSelf, column == 0 ? 1 : 2, keys);
    for (HeapTuple tuple; HeapTupleIsValid(tuple = systable_getnext(scan));) {
        Form_pg_attribute attribute = (Form_pg_attribute)GETSTRUCT(tuple);

        if (holds_input(attribute->atttypid))
            ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
                    errmsg("column \"%s\" cannot hold a kappa.input", NameStr(attribute->attname)),
                    errhint("Call kappa.table or kappa.query in the table function's own arguments."));
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
}

void guard_columns(Oid class, Oid object, int column, bool is_new) {
    if (class == RelationRelationId && (is_new || column > 0))
        check_columns(object, column);
}
