#include "engine/util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

_Thread_local Failure failure;

/* Records why the current task failed, unless it already has. Returns false, for the caller to pass on. */
bool fail(const char *sqlstate, const char *format, ...) {
    va_list arguments;

    if (failure.status.is_set)
        return false;
    failure.status.is_set = 1;
    snprintf(failure.status.sqlstate, sizeof(failure.status.sqlstate), "%s", sqlstate);
    va_start(arguments, format);
    vsnprintf(failure.status.message, sizeof(failure.status.message), format, arguments);
    va_end(arguments);
    return false;
}

void clear_failure(void) {
    memset(&failure.status, 0, sizeof(failure.status));
    bytes_free(&failure.detail);
    failure.step = 0;
    failure.is_too_large = false;
}

/* An engine is disposable, so running out of host memory simply ends it. */
static void *checked(void *memory) {
    if (!memory)
        engine_end(SQLSTATE_MEMORY, "the engine is out of host memory");
    return memory;
}

void *allocate(size_t bytes) {
    return checked(malloc(MAX(bytes, 1)));
}

void *allocate_zeroed(size_t bytes) {
    return checked(calloc(1, MAX(bytes, 1)));
}

void *duplicate(const void *data, size_t bytes) {
    return memcpy(allocate(bytes), data, bytes);
}

void bytes_add(Bytes *bytes, const void *data, size_t size) {
    if (!bytes->data || bytes->size + size >= bytes->capacity) {
        bytes->capacity = MAX(2 * bytes->capacity, bytes->size + size + 1);
        bytes->data = checked(realloc(bytes->data, bytes->capacity));
    }
    if (size > 0)
        memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    bytes->data[bytes->size] = '\0';
}

void bytes_printf(Bytes *bytes, const char *format, ...) {
    va_list arguments;
    char *text = NULL;
    int size;

    va_start(arguments, format);
    size = vasprintf(&text, format, arguments);
    va_end(arguments);
    bytes_add(bytes, checked(size < 0 ? NULL : text), (size_t)size);
    free(text);
}

/* Appends a whole file. */
void bytes_read(Bytes *bytes, int fd) {
    char block[65536];
    ssize_t size;

    for (off_t offset = 0; (size = pread(fd, block, sizeof(block), offset)) > 0; offset += size)
        bytes_add(bytes, block, (size_t)size);
}

void bytes_free(Bytes *bytes) {
    free(bytes->data);
    *bytes = (Bytes){0};
}

const char *bytes_text(const Bytes *bytes) {
    return bytes->data ? bytes->data : "";
}

/* Cuts the next line off a text, in place; NULL at its end. */
char *next_line(char **text) {
    return *text && **text ? strsep(text, "\n") : NULL;
}

bool write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);

        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

/* A file without a name, so that no crash leaves it behind. */
int memory_file(const void *data, size_t size) {
    int fd = memfd_create("kappa", MFD_CLOEXEC);

    if (fd < 0 || !write_all(fd, data, size) || lseek(fd, 0, SEEK_SET) != 0)
        engine_end(SQLSTATE_SYSTEM, "the engine could not make a memory file: %m");
    return fd;
}

/* FNV-1a. Equal hashes are never taken for equal contents. */
uint64_t hash_bytes(const void *data, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return hash;
}

int64_t now_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
