/* `kappa-engine compile` puts one program into the compile cache, with no device and for no statement. */
#ifndef KAPPA_COMPILATION_H
#define KAPPA_COMPILATION_H

#include <inttypes.h>

#include "protocol/messages.h"

/* The sources of the engine's own kernels. Their other parts are empty. */
#define KAPPA_GATHER_SOURCE "#include <kappa/steps/gather.cuh>\n"
#define KAPPA_SORT_SOURCE "#include <kappa/steps/sort.cuh>\n"

#define KAPPA_CACHE_FILE_FORMAT KAPPA_CACHE_DIRECTORY "/%016" PRIx64

/* The process inherits the request as a file, and writes the outcome over its start. */
#define KAPPA_COMPILATION_FD 3

typedef struct KappaCompilationOutcome {
    bool is_built;
    bool has_compiled;   /* the compile cache did not have it */
    uint64_t cache_file; /* for KAPPA_CACHE_FILE_FORMAT */
    char failure[1000];  /* empty if the process was killed */
} KappaCompilationOutcome;

/* The texts of KappaPart that decide a build follow, each with its NUL. */
typedef struct KappaCompilation {
    KappaCompilationOutcome outcome;
    char architecture[KAPPA_ARCHITECTURE_BYTES]; /* empty for the CPU */
    bool is_awaited;                             /* so it keeps the normal priority */
    int64_t host_memory_limit;
    int64_t compile_cache_bytes;
} KappaCompilation;

#endif
