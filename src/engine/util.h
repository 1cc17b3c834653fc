/* Memory, byte strings, clocks and errors for a program without PostgreSQL's. */
#ifndef KAPPA_ENGINE_UTIL_H
#define KAPPA_ENGINE_UTIL_H

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/messages.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MEGABYTES(n) ((int64_t)(n) << 20)
#define ADD(counter, amount) __atomic_add_fetch(&(counter), amount, __ATOMIC_SEQ_CST)
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

#define SQLSTATE_FAULT "38000"
#define SQLSTATE_COMPILE "42601"
#define SQLSTATE_MEMORY "53200"
#define SQLSTATE_LIMIT "54000"
#define SQLSTATE_NOT_READY "55000"
#define SQLSTATE_NOT_AVAILABLE "55P03"
#define SQLSTATE_SYSTEM "58000"
#define SQLSTATE_CANCELED "57014"

/* Growable bytes, followed by a NUL if bytes_add and its kin have filled them. */
typedef struct Bytes {
    char *data;
    size_t size;
    size_t capacity;
} Bytes;

/* The first failure of the calling thread's current task. */
typedef struct Failure {
    KappaStatus status;
    Bytes detail;
    int step;          /* counting from 1, once it is known which one to blame */
    bool is_too_large; /* the backend can do without this run */
} Failure;

extern _Thread_local Failure failure;

bool fail(const char *sqlstate, const char *format, ...) __attribute__((format(printf, 2, 3)));
void clear_failure(void);

/* Any file may have to end the engine, so these two of server/crash.c are declared here. */
void engine_condemn(const char *sqlstate, const char *format, ...) __attribute__((format(printf, 2, 3)));
void engine_end(const char *sqlstate, const char *format, ...) __attribute__((noreturn, format(printf, 2, 3)));

void *allocate(size_t bytes) __attribute__((returns_nonnull));
void *allocate_zeroed(size_t bytes) __attribute__((returns_nonnull));
void *duplicate(const void *data, size_t bytes) __attribute__((returns_nonnull));

static inline KappaChunk *header_copy(const KappaChunk *chunk) {
    return duplicate(chunk, chunk_header_bytes(chunk->column_count));
}

static inline int variable_columns(const KappaChunk *header) {
    int count = 0;

    for (int i = 0; i < header->column_count; i++)
        count += KAPPA_COLUMNS(header)[i].is_variable != 0;
    return count;
}

/* What a row takes without its heap, if every column has NULLs. */
static inline int64_t entry_bytes(const KappaChunk *header) {
    int64_t bytes = 0;

    for (int i = 0; i < header->column_count; i++)
        bytes += KAPPA_COLUMNS(header)[i].width + 1;
    return bytes;
}

void bytes_add(Bytes *bytes, const void *data, size_t size);
void bytes_printf(Bytes *bytes, const char *format, ...) __attribute__((format(printf, 2, 3)));
void bytes_read(Bytes *bytes, int fd);
void bytes_free(Bytes *bytes);
const char *bytes_text(const Bytes *bytes);
char *next_line(char **text);

bool write_all(int fd, const void *data, size_t size);
int memory_file(const void *data, size_t size);
uint64_t hash_bytes(const void *data, size_t size);
int64_t now_ns(void);

#endif
