#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "utils/syscache.h"

#include "functions/cuda/language.h"

pg_attribute_hot bool function_is_cuda(Oid oid) {
    HeapTuple tuple;
    Oid language;
    bool is_cuda;

    if (oid < FirstNormalObjectId || !HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(oid))))
        return false;
    language = ((Form_pg_proc)GETSTRUCT(tuple))->prolang;
    ReleaseSysCache(tuple);
    if (language < FirstNormalObjectId ||
        !HeapTupleIsValid(tuple = SearchSysCache1(LANGOID, ObjectIdGetDatum(language))))
        return false;
    is_cuda = strcmp(NameStr(((Form_pg_language)GETSTRUCT(tuple))->lanname), "cuda") == 0;
    ReleaseSysCache(tuple);
    return is_cuda;
}
