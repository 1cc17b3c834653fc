/* The layout of rows in memory, as backends, engines and kernels all see it. */
#ifndef KAPPA_CHUNK_H
#define KAPPA_CHUNK_H

#include <stdint.h>

#define KAPPA_ALIGNMENT 256
#define KAPPA_MAX_DIMS 6
#define KAPPA_MAX_INPUTS 8
#define KAPPA_NAME_BYTES 136
#define KAPPA_ROW_BLOCK_THREADS 256
#define KAPPA_MOST_TURNS 8

/* Kernels and the engine both report these. */
#define KAPPA_EMIT_LIMIT_MESSAGE "it emitted more than kappa.emit_limit allows"
#define KAPPA_PRINT_LIMIT_MESSAGE "it printed more than kappa.print_limit allows"

/* What a compressed column has for each row in place of an entry; see "Compression" in src/cache/README.md. */
typedef enum KappaCodeKind {
    KAPPA_UNCODED,
    KAPPA_INTEGER_CODES,    /* the value less `base` */
    KAPPA_NUMERIC_CODES,    /* the coefficient less `base`; all values have the scale `shift` */
    KAPPA_FLOAT_CODES,      /* the same, for those numerics as float8 */
    KAPPA_SPAN_CODES,       /* a KappaSpan's start, above `shift` bits of its size */
    KAPPA_DICTIONARY_CODES, /* the number of such a span in `dictionary` */
    KAPPA_WORD_CODES        /* span codes into a heap that is itself stored as numbers of KappaWords in `dictionary` */
} KappaCodeKind;

/* Only the table cache compresses columns. Any other has zeros here. */
typedef struct KappaCoding {
    int64_t base;
    int64_t dictionary;
    int64_t checkpoints; /* uint32_t: places from which the heap can be decoded */
    int32_t first_row;   /* of a slice, among the codes */
    uint8_t kind;        /* KappaCodeKind */
    uint8_t bits;        /* of a row's code */
    uint8_t shift;
    uint8_t word_bits;
} KappaCoding;

/* With a dictionary of values, a checkpoint is the size of all earlier rows' values. */
#define KAPPA_CHECKPOINT_ROWS 32
/* With one of words, it is the number of the word that has a stretch's first byte, above that byte's place in it. */
#define KAPPA_STRETCH_BYTES 128
#define KAPPA_WORD_PLACE_BITS 4

/* Padded with zeros. */
typedef struct KappaWord {
    char text[15];
    uint8_t size;
} KappaWord;

/* One column of a chunk. Offsets count from the start of the chunk. */
typedef struct KappaColumn {
    int64_t values;     /* one entry a row */
    int64_t nulls;      /* one byte a row; 0 if no row is NULL */
    int64_t heap;       /* what the entries of a variable-length column point into */
    int64_t heap_bytes; /* this and `width` are what a compressed column would have otherwise */
    int32_t width;      /* of an entry */
    int16_t is_variable;
    int16_t has_nulls;
    KappaCoding coding;
} KappaColumn;

/* A chunk is this header, its KappaColumns, and their planes, each aligned and zero-padded. */
typedef struct KappaChunk {
    int64_t bytes;
    int64_t rows;
    int64_t column_count;
    int64_t capacity;  /* in a kernel's output: the rows that fit; `rows` may count past it */
    int64_t heap_used; /* in a kernel's output, whose columns share one heap: the bytes asked of it */
    int64_t row_limit; /* in a kernel's output: emit fails past this many rows, unless it is 0 */
} KappaChunk;

#define KAPPA_COLUMNS(chunk) ((KappaColumn *)((const KappaChunk *)(chunk) + 1))
#define KAPPA_PLANE(chunk, offset) ((char *)(chunk) + (offset))

/* The entry of a text or bytea value. */
typedef struct KappaSpan {
    int64_t start; /* in the heap */
    int64_t size;  /* in elements */
} KappaSpan;

/* In place of an array's last dimension. The first is left out if the array has that many. */
#define KAPPA_HAS_OTHER_BOUNDS (-1) /* than 1, as its lower ones */
#define KAPPA_HAS_NULL_ELEMENTS (-2)

/* The entry of an array. Unused dimensions are 0. */
typedef struct KappaArraySpan {
    KappaSpan span;
    int32_t dims[KAPPA_MAX_DIMS];
} KappaArraySpan;

typedef enum KappaReducePhase {
    KAPPA_REDUCE_ROWS,   /* adds the input's rows to their groups */
    KAPPA_REDUCE_STATES, /* merges in a chunk of groups */
    KAPPA_REDUCE_FOLD,   /* merges spare cells into their groups' own */
    KAPPA_REDUCE_OUTPUT  /* copies groups to the output */
} KappaReducePhase;

/* Groups below 2 to this power all have the most spare cells. */
#define KAPPA_FIRST_LEVEL 4

/* The table of groups of a GROUPS step; see kappa/steps/groups.cuh. */
typedef struct KappaReduction {
    int32_t phase; /* KappaReducePhase */
    int32_t replica_bits;
    int64_t slot_mask;
    uint32_t *slots;
    char *replicas;
    int64_t replica_count; /* that are in use, while they are folded */
    char *tallies;         /* one for each group, or NULL */
    KappaChunk *groups;
    KappaChunk *layout; /* another header for those, away from the count of rows that all threads raise */
} KappaReduction;

typedef enum KappaJoinPhase {
    KAPPA_JOIN_BUILD, /* enters the build side's rows in the table */
    KAPPA_JOIN_PROBE, /* gives the output for the probe side's rows */
    KAPPA_JOIN_MARKED /* and for the build side's, by whether they have had a partner */
} KappaJoinPhase;

/* The build rows whose keys have one hash. Rows count from 1 here, and 0 is none. */
typedef struct __attribute__((aligned(8))) KappaJoinSlot {
    uint32_t tag;
    uint32_t first;
} KappaJoinSlot;

/* The table of a JOIN step; see kappa/steps/join.cuh. */
typedef struct KappaJoin {
    int32_t phase; /* KappaJoinPhase */
    /* Such columns of the output point into the two sides, and are not copied. */
    int16_t lends_text;
    int16_t lends_arrays;
    int64_t slot_mask;
    KappaJoinSlot *slots;
    uint32_t *summary; /* on the CPU: a byte for each slot */
    uint32_t *next;
    uint8_t *is_matched;
    const KappaChunk *build;
} KappaJoin;

/* Of a MAP below ORDER BY and LIMIT; see kappa/steps/ranking.cuh. */
typedef struct KappaRanking {
    uint64_t *best; /* NULL once the rows have been ranked, and are to be output */
    uint64_t mask;
    uint64_t threshold;
} KappaRanking;

/* A launch over several chunks has one of these for each blockIdx.y. */
typedef struct KappaLayer {
    const KappaChunk *chunk;
    int64_t rows;
    int64_t first_place; /* the rows of the layers before it */
} KappaLayer;

/* Of an EXPAND or a MARK step; see kappa/steps/marks.cuh. */
typedef struct KappaSets {
    int32_t number;      /* of the set or the mark */
    int32_t is_counting; /* the rows of the second side, in a launch before the one that marks */
    int64_t slot_mask;
    uint32_t *slots; /* a row, counted from 1, or 0 */
    int32_t *counts; /* for each row that a slot names */
    bool *marks;
} KappaSets;

/* The argument of a generated kernel, which runs rows or partitions [first, first + count). */
typedef struct KappaFrame {
    const KappaChunk *inputs[KAPPA_MAX_INPUTS];
    const KappaChunk *uniforms;
    KappaChunk *output;
    const int64_t *partition_starts;
    int64_t partition_count; /* for a WINDOW function, whose `count` is of rows */
    int64_t first;
    int64_t count;
    int64_t first_block;      /* the blocks that earlier bursts of this launch have run */
    const KappaLayer *layers; /* if any, a kernel takes its first input, its count and first_place from there */
    int64_t first_place;
    int32_t turns; /* of a kernel that takes turns: the rows for each thread */
    KappaReduction reduction;
    KappaJoin join;
    KappaRanking ranking;
    KappaSets sets;
} KappaFrame;

/* A failing row has a record for each column: a NULL flag, the entry, and the start of what that points to. */
#define KAPPA_NULL_FLAG_BYTES 8
#define KAPPA_SHOWN_BYTES 64
#define KAPPA_RECORD_BYTES(width, is_variable)                                                                         \
    (KAPPA_NULL_FLAG_BYTES + ((width) + 7) / 8 * 8 + ((is_variable) ? KAPPA_SHOWN_BYTES : 0))

#define KAPPA_RUN_OVER 1   /* it has failed or been cancelled */
#define KAPPA_RUN_CLOSED 2 /* its backend has gone on to other work */

/* What a failing kernel leaves behind. It lives in host memory, so it survives a fault. */
typedef struct KappaStatus {
    int32_t is_set;
    int32_t is_stopped; /* KAPPA_RUN_ flags, which the engine sets */
    int32_t line;
    char sqlstate[8];
    char function[KAPPA_NAME_BYTES];
    char message[868];
    int32_t row_columns; /* those of the failing row that fit; 0 if no row is known */
    char row[892];
} KappaStatus;

/* The variable kappa_module in each module. Atomics on host memory are not portable, so the election is here. */
typedef struct KappaModuleState {
    KappaStatus *status;
    int32_t has_failed;  /* set by the first thread to fail, which then fills in the status */
    int64_t print_limit; /* 0 if the source does not print */
    int64_t printed;
} KappaModuleState;

/* What one block of the gather kernel does. With a stride, `shift` is added to the first word of each entry. */
typedef struct KappaCopy {
    char *to;
    const char *from;
    int32_t bytes;
    int32_t stride;
    int64_t shift;
} KappaCopy;

typedef enum KappaNumber { KAPPA_INT2, KAPPA_INT4, KAPPA_INT8, KAPPA_FLOAT4, KAPPA_FLOAT8 } KappaNumber;

/* Where a column of cached rows comes from. The two KappaNumbers differ if there is a cast. */
typedef struct KappaOrigin {
    int16_t column;
    int8_t from;
    int8_t to;
} KappaOrigin;

typedef enum KappaDecodingTask {
    KAPPA_DECODE_BOUNDS,  /* a KappaHeapPart: where the rows' values would lie in a plain heap */
    KAPPA_DECODE_ENTRIES, /* the rows' entries, and with a dictionary of values their heap too */
    KAPPA_DECODE_WORDS    /* stretches of the heap */
} KappaDecodingTask;

/* What one block of the kernel that decodes and casts cached columns does. */
typedef struct KappaDecoding {
    const KappaChunk *range;
    void *to;
    char *heap;
    int64_t heap_start; /* where that starts in the whole column's heap; for words, where `to` does */
    int64_t heap_end;   /* of the words that are wanted */
    int32_t first;      /* row or stretch */
    int32_t count;
    int32_t task; /* KappaDecodingTask */
    KappaOrigin origin;
} KappaDecoding;

#define KAPPA_DECODING_THREADS 256

#endif
