/* How each SQL type looks to a kernel. */
#ifndef KAPPA_TYPES_H
#define KAPPA_TYPES_H

#include "access/tupdesc.h"
#include "nodes/pg_list.h"

#include "protocol/layout.h"

typedef enum KappaTypeKind {
    TYPE_SCALAR,    /* passed by value; the same bits on both sides */
    TYPE_STRUCT,    /* interval, uuid, point: the same bytes on both sides */
    TYPE_TEXT,      /* a KappaSpan. A char(n) keeps its padding, so equal values can have different bytes */
    TYPE_BYTEA,     /* a KappaSpan */
    TYPE_IMAGE,     /* a KappaSpan of any Datum's bytes, and their checksum */
    TYPE_ARRAY,     /* a KappaArraySpan */
    TYPE_VECTOR,    /* pgvector's; a KappaArraySpan */
    TYPE_COMPOSITE, /* a C struct of its fields */
    TYPE_NUMERIC    /* a PackedNumeric; only built-ins take it */
} KappaTypeKind;

typedef struct KappaField {
    const char *name; /* as in SQL */
    int index;        /* in the tuple descriptor */
    int offset;       /* in the struct */
    struct KappaType *type;
} KappaField;

typedef struct KappaType {
    Oid oid;  /* as declared: perhaps a domain */
    Oid base; /* under any domains */
    int32 typmod;
    KappaTypeKind kind;
    int width; /* of a column entry */
    int align;
    const char *name;          /* the C++ type, such as "kappa::array<float>"; for a composite, its SQL name */
    struct KappaType *element; /* arrays and vectors */
    TupleDesc descriptor;      /* composites */
    int field_count;
    int16 length;        /* an image's typlen */
    bool is_opaque;      /* kernels may only copy and compare it */
    bool has_null_flags; /* a byte after each field says whether it is present */
    KappaField *fields;
} KappaType;

/* An argument, an input's column, or a result. */
typedef struct KappaValue {
    const char *name;       /* as in SQL, for messages; "$1" for an argument that has none */
    const char *identifier; /* in C++ */
    const char *alias;      /* the reserved SQL name, if the body uses that instead */
    KappaType *type;        /* NULL for a kappa.input argument */
    KappaType *other_type;  /* of a column declared "type or other_type" */
    Oid pseudo_type;        /* anyelement or anycompatible, if a table function declares it so; it is then an int8 */
    Oid type_in_text;       /* what one call has made of that, if its values travel as their text */
    bool is_nullable;       /* named in a nullable pragma */
    bool is_uniform;        /* also every constant, and a table function's other arguments */
    bool is_constant;
    List *columns;   /* of a kappa.input argument: KappaValue */
    const char *use; /* of a fused kernel's input: the argument that it is, such as `"x" of function f`, or NULL */
} KappaValue;

/* The `use` of an array that no cuda function takes. A NULL element then fails the kernel, and not the packing. */
#define USE_IN_PLAIN_SQL ""

/* As getBaseType, but quicker. */
Oid type_base(Oid oid);
/* A domain's own length or precision, and `typmod` for any other type. */
int32 type_base_typmod(Oid oid, int32 typmod);

/* Allocates in the current context. NULL if kernels cannot take the type. */
KappaType *type_lookup(Oid oid, int32 typmod);
/* The same, with an error that names `what`, such as `argument "x"`. */
KappaType *type_require(Oid oid, int32 typmod, const char *what);

/* For values of any type that only travel to the device and back. */
KappaType *type_for_passing(Oid oid);
bool type_is_scalar(Oid oid);
bool type_is_known_array(Oid oid);

/* The form in which built-ins take and give a value, without a domain's constraints; NULL if they cannot. */
KappaType *type_for_computing(Oid oid);

/* Whether a kernel can choose among such values and give one. Beyond scalars, that takes a plan to fall back on. */
bool type_is_computed(Oid oid, bool has_fallback);

/* A column that no function declares, and that so has no identifier. */
KappaValue *nullable_value(const char *name, KappaType *type);

static inline bool type_is_variable(const KappaType *type) {
    return type->kind >= TYPE_TEXT && type->kind <= TYPE_VECTOR;
}

#endif
