/* A cuda function as the catalog and its pragmas describe it. */
#ifndef KAPPA_FUNCTION_H
#define KAPPA_FUNCTION_H

#include "nodes/pg_list.h"

#include "types/types.h"
#include "protocol/messages.h"

/* An argument, an input's column, or a result. */
typedef struct KappaValue {
    const char *name;       /* as in SQL, for messages; "$1" for an argument that has none */
    const char *identifier; /* in C++ */
    const char *alias;      /* the reserved SQL name, if the body uses that instead */
    KappaType *type;        /* NULL for a kappa.input argument */
    KappaType *other_type;  /* of a column declared "type or other_type" */
    bool is_nullable;       /* named in a nullable pragma */
    bool is_uniform;        /* also every constant, and a table function's other arguments */
    bool is_constant;
    List *columns;   /* of a kappa.input argument: KappaValue */
    const char *use; /* of a fused kernel's input: the argument that it is, such as `"x" of function f`, or NULL */
} KappaValue;

typedef struct KappaFunction {
    Oid oid;
    const char *name;  /* unqualified */
    const char *label; /* the file name in its #line directives: the name, made safe for a C string */
    MemoryContext context;
    uint64 version; /* differs each time that any function is parsed anew */
    bool is_strict;
    bool is_table;
    bool is_window;
    KappaBodyKind body;
    bool per_chunk;
    int team_size;

    List *arguments; /* KappaValue: the input arguments, in order */
    /*
     * KappaValue: the OUT parameters or TABLE columns, or else one named "result". A table function's column has
     * no type if kernels cannot take it, which is an error only if the call does not fill it from partition_by.
     */
    List *results;
    bool returns_record;    /* several OUT parameters */
    bool has_out_variables; /* a plain function with one or more OUT parameters */

    /* Rewritten text with #line directives and modules expanded, each ending in a newline. */
    const char *device_declarations;
    const char *host_declarations; /* host bodies only */
    const char *body_text;
    int body_line;     /* of the body's first line */
    int body_end_line; /* of the source's last line */

    const char *options;   /* NVRTC's, one a line; has --fmad=false for a row body unless they ask otherwise */
    const char *libraries; /* one a line */
    const char *symbols;   /* the arguments of kappa::symbol, one a line, each once */
    int link_line;
    List *macros; /* char *: the names that it #defines */
    bool has_globals;
    bool prints;
    bool allocates;   /* mentions new_array or new_bytes */
    bool is_isolated; /* its declarations would change meaning inside a namespace, so it fuses with no other */
} KappaFunction;

bool function_is_cuda(Oid oid);

/* Cached. The result lasts to the end of the transaction, even if the function is replaced. */
KappaFunction *function_lookup(Oid oid);

/* A column that no function declares, and that so has no identifier. */
KappaValue *nullable_value(const char *name, KappaType *type);

#endif
