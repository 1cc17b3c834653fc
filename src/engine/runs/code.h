/* A program as one run has loaded it, for a step or for one of a window's calls. */
#ifndef KAPPA_ENGINE_CODE_H
#define KAPPA_ENGINE_CODE_H

#include "engine/compile/program.h"
#include "engine/runs/run.h"

typedef struct Code {
    Run *run;
    int step;
    KappaOpenProgram open;
    Instance *instance; /* NULL without a source */
    KappaStatus *status;
    KappaChunk *output_header; /* the output's columns, not laid out */
    KappaChunk *uniforms;
    int64_t pinned_bytes; /* 0 unless the uniforms are pinned */
    void *device_uniforms;
    int64_t rows_hint; /* what the last launch needed */
    int64_t heap_hint;

    bool emits;            /* a table function's: it gives any number of rows, up to kappa.emit_limit */
    int64_t emitted_bytes; /* less what its input has earned */
} Code;

/* Takes a chunk of output in host memory, which it may change but not keep. A host body's has no frame. */
typedef void (*OutputHandler)(void *context, KappaChunk *output, const KappaFrame *frame);

/* Moves `payload` past the program. Even code that has failed to open must be closed. */
bool code_open(Code *code, Run *run, Lane *lane, int step, const char **payload);
void code_close(Code *code);

/* Loads one of kappa's own programs, once for the engine. */
bool code_load_builtin(Run *run, Lane *lane, const char *source, void **kernel);

/* Like report_start_work and report_await_work, for work that can fault. */
void code_start_work(Code *code, Lane *lane);
bool code_await_work(Code *code, Lane *lane);

/* These bracket the launches of a program that prints. Without `is_wanted`, the text is dropped. */
void code_start_printing(const Code *code);
bool code_end_printing(Code *code, bool is_wanted);
bool code_forward_printed(Code *code);

#endif
