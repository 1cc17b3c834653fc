/* How each SQL type looks to a kernel. */
#ifndef KAPPA_TYPES_H
#define KAPPA_TYPES_H

#include "access/tupdesc.h"

#include "protocol/layout.h"

typedef enum KappaTypeKind {
    TYPE_SCALAR,   /* passed by value; the same bits on both sides */
    TYPE_STRUCT,   /* interval, uuid, point: the same bytes on both sides */
    TYPE_TEXT,     /* a KappaSpan */
    TYPE_BYTEA,    /* a KappaSpan */
    TYPE_IMAGE,    /* a KappaSpan of any Datum's bytes, and their checksum */
    TYPE_ARRAY,    /* a KappaArraySpan */
    TYPE_VECTOR,   /* pgvector's; a KappaArraySpan */
    TYPE_COMPOSITE /* a C struct of its fields */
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
    int16 length;   /* an image's typlen */
    bool is_opaque; /* kernels may only copy and compare it */
    KappaField *fields;
} KappaType;

/* Allocates in the current context. NULL if kernels cannot take the type. */
KappaType *type_lookup(Oid oid, int32 typmod);
/* The same, with an error that names `what`, such as `argument "x"`. */
KappaType *type_require(Oid oid, int32 typmod, const char *what);

/* For values of any type that only travel to the device and back. */
KappaType *type_for_passing(Oid oid);
bool type_is_scalar(Oid oid);

static inline bool type_is_variable(const KappaType *type) {
    return type->kind >= TYPE_TEXT && type->kind <= TYPE_VECTOR;
}

#endif
