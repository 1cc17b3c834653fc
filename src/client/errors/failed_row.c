#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"

#include "columns/unpack.h"
#include "client/errors/secrecy.h"
#include "functions/function.h"
#include "client/errors/failed_row.h"

List *joined_run_inputs;

/* Without a domain's checks, which an input has passed, and which could fail here only to hide the real error. */
static char *print_entry(const KappaType *type, const char *entry) {
    KappaType base = *type;
    bool is_varlena;
    Oid output;

    base.oid = type->base;
    base.typmod = -1;
    getTypeOutputInfo(base.oid, &output, &is_varlena);
    return OidOutputFunctionCall(output, unpack_entry("", &base, NULL, entry));
}

static void print_elements(StringInfo out, const KappaType *type, const KappaArraySpan *entry, const char *items) {
    int64 shown = Min(entry->span.size, KAPPA_SHOWN_BYTES / type->element->width);
    int dimensions = 1;

    while (dimensions < KAPPA_MAX_DIMS && entry->dims[dimensions] > 0)
        dimensions++;
    for (int k = 0; k < dimensions; k++)
        appendStringInfoChar(out, '{');
    for (int64 i = 0; i < shown; i++) {
        int ended = 0;

        for (int64 rest = i; rest > 0 && ended < dimensions - 1 && rest % entry->dims[dimensions - 1 - ended] == 0;)
            rest /= entry->dims[dimensions - 1 - ended++];
        appendStringInfo(out, "%.*s%s%.*s%s", ended, "}}}}}", i > 0 ? "," : "", ended, "{{{{{",
                         print_entry(type->element, items + i * type->element->width));
    }
    appendStringInfo(out, "%s%.*s", shown < entry->span.size ? ",..." : "", dimensions, "}}}}}}");
}

static void print_bytes(StringInfo out, const KappaType *type, const KappaSpan *span, const char *bytes) {
    int shown = (int)Min(Max(span->size, 0), KAPPA_SHOWN_BYTES);

    if (type->kind == TYPE_TEXT) {
        appendBinaryStringInfo(out, bytes, pg_encoding_verifymbstr(GetDatabaseEncoding(), bytes, shown));
    } else {
        appendStringInfoString(out, "\\x");
        for (int i = 0; i < shown; i++)
            appendStringInfo(out, "%02x", (unsigned char)bytes[i]);
    }
    appendStringInfoString(out, shown < span->size ? "..." : "");
}

static void print_value(StringInfo out, const KappaType *type, const char *record) {
    const char *entry = record + KAPPA_NULL_FLAG_BYTES;

    if (*record)
        appendStringInfoString(out, "null");
    else if (!type_is_variable(type))
        appendStringInfoString(out, print_entry(type, entry));
    else if (type->element)
        print_elements(out, type, (const KappaArraySpan *)entry, entry + type->width);
    else
        print_bytes(out, type, (const KappaSpan *)entry, entry + type->width);
}

char *describe_failed_row(const KappaStatus *status, List *inputs) {
    int count = Min(status->row_columns, list_length(inputs));
    const char *row = memcpy(palloc(sizeof(status->row)), status->row, sizeof(status->row)); /* aligned */
    StringInfo names = makeStringInfo();
    StringInfo values = makeStringInfo();
    int64 used = 0;

    if (count <= 0 || !role_may_see_all_values())
        return NULL;
    for (int i = 0; i < count; i++) {
        const KappaValue *input = list_nth(inputs, i);
        const char *record = row + used;
        const char *comma = names->len > 0 ? ", " : "";

        used += KAPPA_RECORD_BYTES(input->type->width, type_is_variable(input->type));
        if (used > (int64)sizeof(status->row))
            return NULL;
        if (input->type->is_opaque)
            continue;
        appendStringInfo(names, "%s%s", comma, input->name);
        appendStringInfoString(values, comma);
        print_value(values, input->type, record);
    }
    return names->len > 0 ? psprintf("Failing row contains (%s) = (%s).", names->data, values->data) : NULL;
}
