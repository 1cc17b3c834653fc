#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "rewrite/rewriteSupport.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "stored/catalog.h"

/* The first columns of the index are adjacent in the catalog, from `column` on. The second key may be InvalidOid. */
static List *scan_rows(Oid catalog, Oid index, AttrNumber column, Oid first, Oid second) {
    Relation relation = table_open(catalog, AccessShareLock);
    List *rows = NIL;
    ScanKeyData keys[2];
    SysScanDesc scan;

    ScanKeyInit(&keys[0], column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(first));
    ScanKeyInit(&keys[1], (AttrNumber)(column + 1), BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(second));
    scan = systable_beginscan(relation, index, true, NULL, OidIsValid(second) ? 2 : 1, keys);
    for (HeapTuple tuple; HeapTupleIsValid(tuple = systable_getnext(scan));)
        rows = lappend(rows, heap_copytuple(tuple));
    systable_endscan(scan);
    table_close(relation, AccessShareLock);
    return rows;
}

List *catalog_rows(Oid catalog, Oid index, AttrNumber column, Oid key) {
    return scan_rows(catalog, index, column, key, InvalidOid);
}

List *dependencies_on(Oid class, Oid object) {
    List *rows = scan_rows(DependRelationId, DependReferenceIndexId, Anum_pg_depend_refclassid, class, object);
    ListCell *cell;

    foreach (cell, rows)
        lfirst(cell) = GETSTRUCT((HeapTuple)lfirst(cell));
    return rows;
}

List *referenced_by(Oid class, Oid object, Oid referenced_class) {
    List *rows = scan_rows(DependRelationId, DependDependerIndexId, Anum_pg_depend_classid, class, object);
    List *objects = NIL;
    ListCell *cell;

    foreach (cell, rows) {
        Form_pg_depend dependency = (Form_pg_depend)GETSTRUCT((HeapTuple)lfirst(cell));

        if (dependency->refclassid == referenced_class)
            objects = list_append_unique_oid(objects, dependency->refobjid);
    }
    return objects;
}

Oid language_of(Oid function) {
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    Oid language;

    if (!HeapTupleIsValid(tuple))
        return InvalidOid;
    language = ((Form_pg_proc)GETSTRUCT(tuple))->prolang;
    ReleaseSysCache(tuple);
    return language;
}

Oid view_rule(Oid relation) {
    return get_rewrite_oid(relation, ViewSelectRuleName, true);
}

List *add_address(List *addresses, Oid class, Oid object) {
    ObjectAddress *address;
    ListCell *cell;

    foreach (cell, addresses)
        if (((ObjectAddress *)lfirst(cell))->objectId == object && ((ObjectAddress *)lfirst(cell))->classId == class)
            return addresses;
    address = palloc(sizeof(ObjectAddress));
    ObjectAddressSet(*address, class, object);
    return lappend(addresses, address);
}

bool have_common_oid(List *some, List *others) {
    ListCell *cell;

    foreach (cell, some)
        if (list_member_oid(others, lfirst_oid(cell)))
            return true;
    return false;
}

bool database_has_kappa(void) {
    return OidIsValid(get_extension_oid("kappa", true));
}
