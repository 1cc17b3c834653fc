/* Built programs, and loaded instances of them. A run has its instance to itself. */
#ifndef KAPPA_ENGINE_PROGRAM_H
#define KAPPA_ENGINE_PROGRAM_H

#include "engine/compile/compile.h"
#include "engine/device/library.h"
#include "protocol/host.h"

typedef struct Program Program;

typedef struct Instance {
    struct Instance *next;
    Program *program;
    void *module;
    void *kernel;          /* kappa_main, of a row or team program */
    void *status_variable; /* the module's KappaModuleState */
    int status_index;      /* the status that it names; -1 if it must be set up */
    int registers;         /* the most that one of its kernels uses */
    int64_t stack_bytes;   /* likewise */
    int resident_blocks;   /* 0 until it is asked for */
    int64_t burst_blocks;  /* see steps/bursts.h */
    void **symbols;
    bool uses_thrust;
    Library *host;
    __typeof__(kappa_call) *call;
    __typeof__(kappa_end_flow) *end_flow;
} Instance;

Instance *instance_acquire(const Sources *sources, int64_t cache_bytes, bool *compiled);
void instance_release(Instance *instance, bool keep_module);
/* Leaves each program one idle instance. */
void programs_drop_spares(void);
void instance_compile_log(const Instance *instance, int64_t cache_bytes, Bytes *log);
/* How many blocks of kappa_main run at once. Each program has one size of block. */
int instance_resident_blocks(Instance *instance, int threads);
void *instance_symbol(const Instance *instance, const char *name);

#endif
