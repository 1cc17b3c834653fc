#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "pool/leasing/privileges.h"

static List *parents_of(Oid relation) {
    Relation catalog = table_open(InheritsRelationId, AccessShareLock);
    List *parents = NIL;
    ScanKeyData key;
    SysScanDesc scan;

    ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relation));
    scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
    for (HeapTuple row; (row = systable_getnext(scan));)
        parents = lappend_oid(parents, ((Form_pg_inherits)GETSTRUCT(row))->inhparent);
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return parents;
}

static bool may_use_schema(Oid role, Oid schema) {
    return DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(role),
                                            ObjectIdGetDatum(schema), CStringGetTextDatum("USAGE")));
}

static bool may_select(Oid role, Oid relation, AttrNumber attribute) {
    Oid schema = get_rel_namespace(relation);
    bool is_missing = false;

    if (!OidIsValid(schema) || !may_use_schema(role, schema) || check_enable_rls(relation, role, true) == RLS_ENABLED)
        return false;
    return pg_class_aclcheck_ext(relation, role, ACL_SELECT, &is_missing) == ACLCHECK_OK ||
           (attribute != ALL_COLUMNS &&
            pg_attribute_aclcheck_ext(relation, attribute, role, ACL_SELECT, &is_missing) == ACLCHECK_OK);
}

bool role_may_read(Oid role, Oid relation, AttrNumber attribute) {
    const char *name;
    ListCell *cell;

    if (may_select(role, relation, attribute))
        return true;
    name = attribute == ALL_COLUMNS ? NULL : get_attname(relation, attribute, true);
    /* A child that is not a partition may have columns that its parent lacks. */
    if (!name && (attribute != ALL_COLUMNS || !get_rel_relispartition(relation)))
        return false;
    foreach (cell, parents_of(relation)) {
        AttrNumber inherited = name ? get_attnum(lfirst_oid(cell), name) : ALL_COLUMNS;

        if ((!name || inherited > 0) && role_may_read(role, lfirst_oid(cell), inherited))
            return true;
    }
    return false;
}

bool has_row_security(Oid relation) {
    ListCell *cell;

    if (check_enable_rls(relation, InvalidOid, true) != RLS_NONE)
        return true;
    foreach (cell, parents_of(relation))
        if (has_row_security(lfirst_oid(cell)))
            return true;
    return false;
}

bool has_column_grants(Relation relation) {
    bool has_grants = false;

    for (int attribute = 1; attribute <= RelationGetNumberOfAttributes(relation); attribute++) {
        HeapTuple row = SearchSysCacheAttNum(RelationGetRelid(relation), (int16)attribute);
        bool is_null = true;
        Datum stored = row ? SysCacheGetAttr(ATTNUM, row, Anum_pg_attribute_attacl, &is_null) : 0;
        const Acl *grants = is_null ? NULL : DatumGetAclP(stored);

        for (int i = 0; grants && i < ACL_NUM(grants); i++)
            has_grants |= (ACLITEM_GET_PRIVS(ACL_DAT(grants)[i]) & ACL_SELECT) != 0;
        if (row)
            ReleaseSysCache(row);
    }
    return has_grants;
}
