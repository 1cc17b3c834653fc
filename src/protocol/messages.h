/* What a backend and an engine say to each other over their socket, and the memory that they share. */
#ifndef KAPPA_MESSAGES_H
#define KAPPA_MESSAGES_H

#include "protocol/as_of.h"
#include "protocol/events.h"
#include "protocol/layout.h"
#include "protocol/model.h"
#include "protocol/paths.h"
#include "protocol/steps.h"
#include "protocol/window.h"

/* What an engine inherits from the supervisor. */
#define KAPPA_SUPERVISOR_VARIABLE "KAPPA_SUPERVISOR_PID"
#define KAPPA_LISTEN_FD 3
#define KAPPA_LEDGER_FD 4
#define KAPPA_ARENA_FD 5
#define KAPPA_CUDA_HOME_VARIABLE "KAPPA_CUDA_HOME"

#define KAPPA_MAX_STREAMS 32
#define KAPPA_MAX_RUNS 1024        /* programs in use, for one statement */
#define KAPPA_MAX_SHARED_RUNS 4096 /* and for all in the shared engine */
#define KAPPA_CANCEL_PLACES 4096
#define KAPPA_MAX_BUFFERS 1024
#define KAPPA_BUFFER_BYTES ((int64_t)8 << 20)
#define KAPPA_CONTROL_BYTES ((int64_t)8 << 20)

/* A hash of the sources that a backend and an engine must agree on. */
extern const char kappa_build_id[];

/* How far an engine has come with its device. It sends the supervisor SIGCHLD when this changes. */
typedef enum KappaStart { KAPPA_STARTING, KAPPA_STARTED, KAPPA_START_FAILED } KappaStart;

/* Where in KAPPA_LEDGER_FD an engine finds its device's ledger, and which sheet is its own. */
typedef struct KappaSeat {
    int64_t offset;
    int64_t bytes;
    int32_t sheet;
} KappaSeat;

/* The start of the pinned arena; the buffers that carry chunks follow at KAPPA_CONTROL_BYTES. */
typedef struct KappaControl {
    KappaSeat seat;         /* written by the supervisor */
    int32_t start;          /* KappaStart */
    int32_t is_broken;      /* the engine must not be lent again */
    int32_t is_crowded;     /* so many statements are at work that a thread which spins takes a core from another */
    KappaStatus last_words; /* why it is broken or has ended, if it could say */
    /* The number of the connection that has taken each buffer. It is 0 again once the buffer is uploaded. */
    int32_t takers[KAPPA_MAX_BUFFERS];
    /* The runs that are to stop. A CLOSE is not read while the connection's thread is itself at work on the run. */
    uint64_t cancelled[KAPPA_CANCEL_PLACES];
    KappaStatus statuses[KAPPA_MAX_SHARED_RUNS];
} KappaControl;

#define KAPPA_CANCEL_PLACE(run) ((run) % KAPPA_CANCEL_PLACES)
#define KAPPA_NO_BUFFER (-1)
/* The backend frees what it has read of an outbox, which works only for whole pages. */
#define KAPPA_OUTBOX_ALIGNMENT 65536

typedef enum KappaMessageType {
    /* to the engine */
    KAPPA_OPEN,   /* KappaOpen and its steps; answered by DONE */
    KAPPA_CHUNK,  /* a chunk, or one buffer's worth; the last brings the segments, and is answered by DONE */
    KAPPA_FINISH, /* a table-like run's input has ended, for this pipeline; answered by DONE */
    KAPPA_CLOSE,  /* answered by CLOSED, once nothing of the run is left running */
    /* to the backend */
    KAPPA_HELLO,    /* with the arena's descriptor and the connection's number; then the build id, with the outbox's */
    KAPPA_OUTPUT,   /* a chunk; in a table-like run, a chunk of partition keys follows it */
    KAPPA_DONE,     /* KappaCounters; for a FINISH, then each step's KappaStepCounters */
    KAPPA_SIZES,    /* KappaSizes, of the partitions that have just arrived in full */
    KAPPA_PROGRESS, /* KappaCounters, unasked */
    KAPPA_EVENT,    /* KappaEvent */
    KAPPA_NOTICE,   /* what the body printed */
    KAPPA_COMPILE_LOG, /* before the DONE of an OPEN that wants it */
    KAPPA_ERROR,       /* KappaStatus, then a detail text; stands in for DONE */
    KAPPA_CLOSED
} KappaMessageType;

#define KAPPA_ALONE 1     /* CHUNK: the backend waits for just this one. OPEN: nobody else will send before it does */
#define KAPPA_AGAIN 2     /* DONE: a flow asked for another pass, or groups may repeat */
#define KAPPA_STOPPED 4   /* DONE: the only flow has stopped, and wants no more rows */
#define KAPPA_TOO_LARGE 8 /* ERROR: the run has given up for lack of room, which the backend can work around */
#define KAPPA_ONLY_ASKING 16  /* FINISH: run nothing yet, and just say whether the run has failed */
#define KAPPA_IN_OUTBOX 32    /* OUTPUT: the payload is the `bytes` at `offset` of the connection's outbox */
#define KAPPA_LACKS_MODELS 64 /* DONE: the OPEN has done nothing, and must come again with its models' bytes */

typedef struct KappaMessage {
    int32_t type;
    int32_t flags;
    uint64_t run;
    int64_t job;
    int64_t payload_bytes;
    union {
        int32_t input; /* CHUNK: 0 goes to the first step, and any other to the last */
        int32_t step;  /* ERROR: the one that failed, or -1 */
    };
    /* CHUNK: `bytes` in `buffer` belong at `offset` of the chunk. With KAPPA_NO_BUFFER they start the payload. */
    int32_t buffer;
    int64_t offset;
    int64_t bytes;
    int64_t chunk_bytes;
} KappaMessage;

typedef enum KappaBodyKind { KAPPA_ROW, KAPPA_TEAM, KAPPA_HOST } KappaBodyKind;

/* What a program is like. Its step's kind says how the engine drives it. */
typedef struct KappaShape {
    int32_t body; /* KappaBodyKind */
    int32_t team_size;
    int32_t output_count;
    bool is_window;   /* a WINDOW function: a team takes a whole partition, and gives a result for each row */
    bool is_sparse;   /* output rows come in any number and order; the last column holds each one's origin */
    bool per_chunk;   /* host bodies of table functions */
    bool one_flow;    /* uses kappa::symbol */
    bool has_globals; /* needs a freshly loaded module for each run */
    bool accumulates; /* has globals and atomics, so a repeated launch could count its rows twice */
    bool prints;
    bool takes_turns; /* see kappa/steps/sparse.cuh */
    bool has_tallies; /* see kappa/sql/tallies.cuh */
    bool has_calls;   /* of functions, whose time for a row may depend on their arguments in any way */
} KappaShape;

/* The parts that follow KappaOpenProgram, each padded to 8 bytes. Lists have one item a line. */
typedef enum KappaPart {
    KAPPA_DEVICE_SOURCE,
    KAPPA_HOST_SOURCE,
    KAPPA_OPTIONS,
    KAPPA_LIBRARIES,
    KAPPA_SYMBOLS,
    KAPPA_CROSS_ARCHITECTURE,
    KAPPA_OUTPUT_COLUMNS, /* this and what follows do not change the build */
    KAPPA_UNIFORMS,
    KAPPA_MODEL_UNIFORMS,
    KAPPA_PART_COUNT
} KappaPart;

/* Among KAPPA_LIBRARIES if the host source uses Thrust or CUB, whose launches go through the CUDA runtime. */
#define KAPPA_CUDA_RUNTIME "cudart\n"

/* The engine sets this uniform to the address of one of the run's models. */
typedef struct KappaModelUniform {
    int32_t column;
    int32_t model;
} KappaModelUniform;

typedef struct KappaOpenModel {
    KappaDigest digest;
    int64_t bytes;
} KappaOpenModel;

typedef struct KappaOpenProgram {
    char name[KAPPA_NAME_BYTES];
    KappaShape shape;
    KappaCall call; /* if it is a window's */
    int64_t part_bytes[KAPPA_PART_COUNT];
} KappaOpenProgram;

/* The step's program follows, then the int64_t numbers of a window's passed columns, and then its calls' programs. */
typedef struct KappaOpenStep {
    int64_t kind; /* KappaStepKind */
    KappaSort sort;
    KappaJoinShape join;
    int32_t first_rows; /* MAP: it may drop a row that so many others outrank; 0 for none */
    int32_t passed_count;
    int32_t call_count;
    bool collapses;
    int32_t expected_groups;
    KappaSetShape sets;
    KappaAsOfShape as_of;
} KappaOpenStep;

/* Each KappaOpenModel follows, then their bytes if it has them, and then each step's KappaOpenStep. */
typedef struct KappaOpen {
    char name[KAPPA_NAME_BYTES];
    int32_t statement; /* its number in the ledger */
    int32_t step_count;
    int32_t model_count;
    int32_t streams;
    int32_t chunk_rows;
    bool is_table;     /* outputs go to the run's owner as they come, and not one to each chunk's job */
    bool is_chain;     /* it could also be run in parts, so a lack of memory is KAPPA_TOO_LARGE */
    bool has_fallback; /* for an error in generated code, though not for one in a user's */
    bool is_optional;  /* PostgreSQL can do the work instead, so it never waits for memory */
    bool is_partitioned;
    bool is_timed;
    bool is_traced;
    bool wants_compile_log;
    bool has_model_bytes;
    int64_t memory_limit;
    int64_t expected_bytes; /* of memory, which are reserved as it opens */
    int64_t patience_ms;    /* of a wait for memory; 0 for no limit */
    int64_t host_memory_limit;
    int64_t emit_limit;
    int64_t print_limit;
    int64_t temp_file_limit; /* negative for none */
    int64_t compile_cache_bytes;
} KappaOpen;

/*
 * A partitioned chunk is sorted by partition, and a second chunk has a row for each of these segments.
 * Its first column alone goes back with the output.
 */
enum { KAPPA_SEGMENT_KEY, KAPPA_SEGMENT_ROWS, KAPPA_SEGMENT_HEAPS, KAPPA_SEGMENT_COLUMNS };

/* Where a segment lies in the heap of one variable-length column. */
typedef struct KappaHeapPart {
    int64_t start;
    int64_t last_row_start;
    int64_t end;
} KappaHeapPart;

typedef struct KappaSize {
    int64_t rows;
    int64_t partitions; /* that have so many */
} KappaSize;

/* A run's totals so far. */
typedef struct KappaCounters {
    int64_t chunks;
    int64_t partitions;
    int64_t spills;
    int64_t compilations;
    int64_t bytes_in;
    int64_t bytes_out;
    int64_t compile_ns;
    int64_t copy_ns;
    int64_t kernel_ns;
    int64_t peak_memory;
    int64_t partitions_done;
    int64_t registers; /* the most that a thread of one of its kernels uses; 0 on the CPU */
    uint64_t streams;  /* one bit each */
} KappaCounters;

#define KAPPA_MAX_GPUS 16
#define KAPPA_ARCHITECTURE_BYTES 16

/* `kappa-engine probe` writes one for each GPU. */
typedef struct KappaGpuReport {
    int64_t memory;
    char name[128];
    char driver[64];
    char architecture[KAPPA_ARCHITECTURE_BYTES]; /* such as "sm_90" */
    char unusable[256];
    bool is_exclusive; /* one process at a time may use it */
} KappaGpuReport;

#endif
