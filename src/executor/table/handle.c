/* kappa.input. The value is a random token; what it names stays in this backend until the transaction ends. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "executor/table/input.h"

static HTAB *handles;

static void forget_handles(void *unused) {
    handles = NULL;
}

static char *text_argument(FunctionCallInfo fcinfo, int position) {
    return PG_ARGISNULL(position) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(position));
}

/* Runs in TopTransactionContext. Both constructors take partition_by and order_by second and third. */
static InputHandle *handle_create(FunctionCallInfo fcinfo) {
    static MemoryContextCallback callback = {.func = forget_handles};
    HASHCTL options = {.keysize = sizeof(uint64), .entrysize = sizeof(InputHandle), .hcxt = TopTransactionContext};
    InputHandle handle = {
        .role = GetUserId(), .partition_by = text_argument(fcinfo, 1), .order_by = text_argument(fcinfo, 2)};

    if (PG_ARGISNULL(0))
        ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("an input's table or query is NULL"),
                        errhint("Name a table, or give the text of a SELECT.")));
    if (!handles) {
        handles = hash_create("kappa inputs", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
        MemoryContextRegisterResetCallback(TopTransactionContext, &callback);
    }
    if (!pg_strong_random(&handle.token, sizeof(handle.token)))
        elog(ERROR, "could not generate a random token");
    return memcpy(hash_search(handles, &handle.token, HASH_ENTER, NULL), &handle, sizeof(handle));
}

ParamListInfo input_parameters(TupleDesc descriptor, HeapTupleHeader row) {
    ParamListInfo parameters = makeParamList(descriptor->natts);

    parameters->numParams = 0;
    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
        ParamExternData *parameter = &parameters->params[parameters->numParams];

        if (attribute->attisdropped)
            continue;
        parameters->numParams++;
        parameter->pflags = PARAM_FLAG_CONST;
        parameter->ptype = attribute->atttypid == UNKNOWNOID ? TEXTOID : attribute->atttypid;
        parameter->isnull = true;
        parameter->value = row ? GetAttributeByNum(row, (AttrNumber)(i + 1), &parameter->isnull) : 0;
        if (attribute->atttypid == UNKNOWNOID && !parameter->isnull)
            parameter->value = CStringGetTextDatum(DatumGetCString(parameter->value));
    }
    return parameters;
}

PG_FUNCTION_INFO_V1(kappa_table);
Datum kappa_table(PG_FUNCTION_ARGS) {
    MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
    InputHandle *handle = handle_create(fcinfo);

    handle->relation = PG_GETARG_OID(0);
    MemoryContextSwitchTo(outer);
    PG_RETURN_UINT64(handle->token);
}

PG_FUNCTION_INFO_V1(kappa_query);
Datum kappa_query(PG_FUNCTION_ARGS) {
    MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);
    InputHandle *handle = handle_create(fcinfo);

    handle->sql = text_argument(fcinfo, 0);
    if (!PG_ARGISNULL(3)) {
        HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER_COPY(3);

        handle->parameters = input_parameters(
            lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row)), row);
    }
    MemoryContextSwitchTo(outer);
    PG_RETURN_UINT64(handle->token);
}

const InputHandle *input_resolve(Datum token) {
    uint64 key = DatumGetUInt64(token);
    const InputHandle *handle = handles ? hash_search(handles, &key, HASH_FIND, NULL) : NULL;

    if (!handle || handle->role != GetUserId())
        ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("this kappa.input was made in another transaction, or under another role"),
                        errhint("Call kappa.table or kappa.query in the table function's own arguments.")));
    return handle;
}

PG_FUNCTION_INFO_V1(kappa_opaque_in);
Datum kappa_opaque_in(PG_FUNCTION_ARGS) {
    ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("a value of this type cannot be written as text"),
                    errhint("Make a kappa.input with kappa.table('name') or kappa.query('SELECT ...').")));
    PG_RETURN_NULL();
}

PG_FUNCTION_INFO_V1(kappa_opaque_out);
Datum kappa_opaque_out(PG_FUNCTION_ARGS) {
    PG_RETURN_CSTRING(pstrdup("(opaque)"));
}
