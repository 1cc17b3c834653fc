#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "types/types.h"

static const KappaType simple_types[] = {
    {.base = BOOLOID, .kind = TYPE_SCALAR, .width = 1, .align = 1, .name = "bool"},
    {.base = INT2OID, .kind = TYPE_SCALAR, .width = 2, .align = 2, .name = "int16_t"},
    {.base = INT4OID, .kind = TYPE_SCALAR, .width = 4, .align = 4, .name = "int32_t"},
    {.base = INT8OID, .kind = TYPE_SCALAR, .width = 8, .align = 8, .name = "int64_t"},
    {.base = FLOAT4OID, .kind = TYPE_SCALAR, .width = 4, .align = 4, .name = "float"},
    {.base = FLOAT8OID, .kind = TYPE_SCALAR, .width = 8, .align = 8, .name = "double"},
    {.base = DATEOID, .kind = TYPE_SCALAR, .width = 4, .align = 4, .name = "int32_t"},
    {.base = TIMEOID, .kind = TYPE_SCALAR, .width = 8, .align = 8, .name = "int64_t"},
    {.base = TIMESTAMPOID, .kind = TYPE_SCALAR, .width = 8, .align = 8, .name = "int64_t"},
    {.base = TIMESTAMPTZOID, .kind = TYPE_SCALAR, .width = 8, .align = 8, .name = "int64_t"},
    {.base = INTERVALOID, .kind = TYPE_STRUCT, .width = 16, .align = 8, .name = "kappa::interval"},
    {.base = UUIDOID, .kind = TYPE_STRUCT, .width = 16, .align = 1, .name = "kappa::uuid"},
    {.base = POINTOID, .kind = TYPE_STRUCT, .width = 16, .align = 8, .name = "kappa::point"},
    {.base = TEXTOID, .kind = TYPE_TEXT, .width = sizeof(KappaSpan), .align = 8, .name = "kappa::bytes"},
    {.base = VARCHAROID, .kind = TYPE_TEXT, .width = sizeof(KappaSpan), .align = 8, .name = "kappa::bytes"},
    {.base = BPCHAROID, .kind = TYPE_TEXT, .width = sizeof(KappaSpan), .align = 8, .name = "kappa::bytes"},
    {.base = BYTEAOID, .kind = TYPE_BYTEA, .width = sizeof(KappaSpan), .align = 8, .name = "kappa::bytes"},
};

/* No such type is a domain or an enum. Planning asks about each operand many times, and this spares it the catalog. */
static bool type_is_in_core(Oid oid) {
    return OidIsValid(oid) && oid < FirstGenbkiObjectId;
}

Oid type_base(Oid oid) {
    return type_is_in_core(oid) ? oid : getBaseType(oid);
}

int32 type_base_typmod(Oid oid, int32 typmod) {
    int32 declared = -1;

    return type_is_in_core(oid) || getBaseTypeAndTypmod(oid, &declared) == oid ? typmod : declared;
}

static char *type_name(Oid oid) {
    HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(oid));
    char *name;

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for type %u", oid);
    name = pstrdup(NameStr(((Form_pg_type)GETSTRUCT(tuple))->typname));
    ReleaseSysCache(tuple);
    return name;
}

static bool is_pgvector(Oid oid) {
    Oid extension = strcmp(type_name(oid), "vector") == 0 ? getExtensionOfObject(TypeRelationId, oid) : InvalidOid;

    return OidIsValid(extension) && extension == get_extension_oid("vector", true);
}

static bool describe_array(KappaType *type, KappaTypeKind kind, KappaType *element) {
    if (!element || (element->kind != TYPE_SCALAR && element->kind != TYPE_STRUCT))
        return false;
    type->kind = kind;
    type->element = element;
    type->width = sizeof(KappaArraySpan);
    type->align = 8;
    type->name = psprintf("kappa::array<%s>", element->name);
    return true;
}

/* Lays the fields out as a C compiler would. */
static bool describe_composite(KappaType *type) {
    TupleDesc descriptor = lookup_rowtype_tupdesc_copy(type->base, -1);

    type->kind = TYPE_COMPOSITE;
    type->name = type_name(type->base);
    type->descriptor = descriptor;
    type->fields = palloc0((descriptor->natts + 1) * sizeof(KappaField));
    type->align = 1;
    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
        KappaField *field = &type->fields[type->field_count];

        if (attribute->attisdropped)
            continue;
        field->type = type_lookup(attribute->atttypid, attribute->atttypmod);
        if (!field->type || type_is_variable(field->type))
            return false;
        field->name = NameStr(attribute->attname);
        field->index = i;
        field->offset = (int)TYPEALIGN(field->type->align, type->width);
        type->width = field->offset + field->type->width;
        type->align = Max(type->align, field->type->align);
        type->field_count++;
    }
    type->width = (int)TYPEALIGN(type->align, type->width);
    return type->field_count > 0;
}

static KappaType simple_type(Oid base) {
    for (size_t i = 0; i < lengthof(simple_types); i++)
        if (simple_types[i].base == base)
            return simple_types[i];
    return (KappaType){.base = base};
}

KappaType *type_lookup(Oid oid, int32 typmod) {
    Oid base = type_base(oid);
    KappaType *type;
    Oid element;

    if (base == NUMERICOID)
        return NULL;
    typmod = type_base_typmod(oid, typmod);
    type = palloc(sizeof(KappaType));
    *type = simple_type(base);
    type->oid = oid;
    type->typmod = typmod;
    if (type->name)
        return type;
    check_stack_depth();
    if (OidIsValid(element = get_element_type(base)))
        return get_array_type(element) == base && describe_array(type, TYPE_ARRAY, type_lookup(element, typmod)) ? type
                                                                                                                 : NULL;
    if (get_typtype(base) == TYPTYPE_COMPOSITE)
        return describe_composite(type) ? type : NULL;
    return is_pgvector(base) && describe_array(type, TYPE_VECTOR, type_lookup(FLOAT4OID, -1)) ? type : NULL;
}

KappaType *type_require(Oid oid, int32 typmod, const char *what) {
    KappaType *type = type_lookup(oid, typmod);
    Oid base = getBaseType(oid);

    if (!type)
        ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                        errmsg("%s has type %s, which kernels cannot take", what, format_type_be(oid)),
                        base == NUMERICOID || base == NUMERICARRAYOID
                            ? errhint("Declare it float8: PostgreSQL's own cast from numeric then applies.")
                            : errhint("Use bool, an integer, float, date or time type, uuid, point, text, bytea, "
                                      "vector, or an array or composite of fixed-width types.")));
    return type;
}

bool type_is_scalar(Oid oid) {
    const KappaType *type = type_lookup(oid, -1);

    return type && type->kind == TYPE_SCALAR;
}

bool type_is_known_array(Oid oid) {
    const KappaType *type = type_lookup(oid, -1);

    return type && type->kind == TYPE_ARRAY;
}

KappaType *type_for_computing(Oid oid) {
    Oid base = type_base(oid);
    KappaType *type;

    if (!type_is_in_core(base) && type_is_enum(base))
        return type_for_passing(base);
    if (base != NUMERICOID)
        return type_lookup(base, -1);
    type = palloc(sizeof(KappaType));
    *type = (KappaType){base, base, -1, TYPE_NUMERIC, .width = 16, .align = 8, .name = "kappa::numeric"};
    return type;
}

bool type_is_computed(Oid oid, bool has_fallback) {
    const KappaType *type = type_for_computing(oid);

    return type && (type_is_in_core(type->base) || !type_is_enum(type->base)) &&
           (type->kind == TYPE_SCALAR || (has_fallback && (type->kind == TYPE_TEXT || type->kind == TYPE_NUMERIC)));
}

KappaType *type_for_passing(Oid oid) {
    Oid base = type_base(oid);
    KappaType *type = type_lookup(base, -1);
    int16 length;

    if (type && !type->element && type->kind != TYPE_COMPOSITE)
        return type;
    length = get_typlen(base);
    type = palloc(sizeof(KappaType));
    if (get_typbyval(base))
        *type =
            (KappaType){.kind = TYPE_SCALAR, .width = length, .align = length, .name = psprintf("int%d_t", 8 * length)};
    else
        *type = (KappaType){
            .kind = TYPE_IMAGE, .width = sizeof(KappaSpan), .align = 8, .name = "kappa::bytes", .length = length};
    type->oid = type->base = base;
    type->typmod = -1;
    type->is_opaque = !type_is_enum(base);
    return type;
}

KappaValue *nullable_value(const char *name, KappaType *type) {
    KappaValue *value = palloc(sizeof(KappaValue));

    *value = (KappaValue){.name = name, .type = type, .is_nullable = true};
    return value;
}
