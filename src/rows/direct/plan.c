#include "postgres.h"

#include <sys/shm.h>

#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/pg_shmem.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "rows/cached.h"
#include "rows/direct/plan.h"
#include "compat.h"

#if BLCKSZ == KAPPA_PAGE_BYTES && MAXIMUM_ALIGNOF == 8 && !defined(WORDS_BIGENDIAN)
#define HAS_USUAL_PAGES true
StaticAssertDecl(MaxHeapTuplesPerPage == KAPPA_PAGE_ITEMS, "the kernel has room for every line pointer");
#else
#define HAS_USUAL_PAGES false
#endif

bool buffers_can_be_mapped(void) {
    return HAS_USUAL_PAGES && shared_memory_type == SHMEM_TYPE_SYSV;
}

/* Returns why the device cannot give an expression's packed values, or NULL. */
static const char *plan_column(TupleDesc descriptor, Expr *expression, const KappaValue *value,
                               KappaPageColumn *column) {
    KappaTypeKind kind = value->type->kind;
    KappaOrigin origin;
    Oid cast;
    const Var *variable = plain_column(expression, &cast, &origin);
    int length;

    if (!variable)
        return "PostgreSQL computes a column";
    length = TupleDescAttr(descriptor, variable->varattno - 1)->attlen;
    *column = (KappaPageColumn){.attribute = variable->varattno - 1,
                                .width = value->type->width,
                                .from = origin.from,
                                .to = origin.to,
                                .is_nullable = (int8)value->is_nullable};
    if (OidIsValid(cast))
        column->form = cast == F_FLOAT8_NUMERIC ? KAPPA_AS_FLOAT : KAPPA_AS_WIDER;
    else if ((kind == TYPE_SCALAR || kind == TYPE_STRUCT) && length == column->width)
        column->form = KAPPA_AS_STORED;
    else if ((kind == TYPE_TEXT || kind == TYPE_BYTEA || kind == TYPE_NUMERIC) && length == -1)
        column->form = kind == TYPE_NUMERIC ? KAPPA_AS_NUMERIC : KAPPA_AS_SPAN;
    else
        return "a column has a type that only PostgreSQL reads";
    return NULL;
}

static int by_attribute(const void *left, const void *right) {
    return ((const KappaPageColumn *)left)->attribute - ((const KappaPageColumn *)right)->attribute;
}

/* Appends its missing value, if it has one, to the plan. */
static KappaAttribute plan_attribute(StringInfo plan, TupleDesc descriptor, int index) {
    Form_pg_attribute stored = TupleDescAttr(descriptor, index);
    KappaAttribute attribute = {stored->attlen, (int16)att_align_nominal(1, stored->attalign), -1};
    bool is_null;
    Datum value = getmissingattr(descriptor, index + 1, &is_null);
    const char *bytes = DatumGetPointer(value);

    if (is_null)
        return attribute;
    attribute.missing_size = stored->attlen;
    if (stored->attbyval) {
        bytes = (const char *)&value;
    } else if (stored->attlen == -1) {
        struct varlena *whole = PG_DETOAST_DATUM_PACKED(value);

        bytes = VARDATA_ANY(whole);
        attribute.missing_size = (int32)VARSIZE_ANY_EXHDR(whole);
    }
    appendStringInfoSpaces(plan, (int)MAXALIGN(plan->len) - plan->len);
    attribute.missing = plan->len;
    appendBinaryStringInfo(plan, bytes, attribute.missing_size);
    return attribute;
}

static KappaChunk *chunk_of_plan(StringInfo plan) {
    RecordsHeader header = records_header(plan->len, 1);
    KappaChunk *chunk = palloc(header.chunk.bytes);

    chunk_write_header(chunk, &header.chunk);
    memcpy(chunk_values(chunk, 0), plan->data, plan->len);
    return chunk;
}

static KappaChunk *assemble(TupleDesc descriptor, KappaPagePlan start, const KappaPageColumn *columns) {
    StringInfo plan = makeStringInfo();

    appendBinaryStringInfo(plan, (const char *)&start, sizeof(start));
    appendStringInfoSpaces(plan, start.attribute_count * (int)sizeof(KappaAttribute));
    appendBinaryStringInfo(plan, (const char *)columns, start.column_count * (int)sizeof(KappaPageColumn));
    for (int i = 0; i < start.attribute_count; i++) {
        KappaAttribute attribute = plan_attribute(plan, descriptor, i);

        KAPPA_ATTRIBUTES(plan->data)[i] = attribute;
    }
    return chunk_of_plan(plan);
}

const char *page_plan_create(ScanState *node, const ChunkBuilder *builder, KappaChunk **uniforms) {
    TupleDesc descriptor = RelationGetDescr(node->ss_currentRelation);
    KappaPagePlan plan = {.buffers = {BufferBlocks - (char *)UsedShmemSegAddr, NBuffers},
                          .column_count = list_length(builder->values),
                          .tally_count = 1};
    KappaPageColumn *columns = palloc(plan.column_count * sizeof(KappaPageColumn));

    if (node->ps.qual)
        return "PostgreSQL evaluates a condition";
    for (int i = 0; i < plan.column_count; i++) {
        TargetEntry *target = list_nth(node->ps.plan->targetlist, list_nth_int(builder->sources, i));
        const char *refusal = plan_column(descriptor, target->expr, list_nth(builder->values, i), &columns[i]);

        if (refusal)
            return refusal;
        columns[i].index = i;
        columns[i].tally = columns[i].form == KAPPA_AS_SPAN ? plan.tally_count++ : 0;
        plan.attribute_count = Max(plan.attribute_count, columns[i].attribute + 1);
    }
    qsort(columns, plan.column_count, sizeof(KappaPageColumn), by_attribute);
    if ((plan.buffers.segment = shmget((key_t)UsedShmemSegID, 0, 0)) < 0)
        return "the server's shared memory has been removed";
    *uniforms = assemble(descriptor, plan, columns);
    return NULL;
}
