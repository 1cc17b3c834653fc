/* What bodies print. Both devices and host code write to standard output, which here is a file in memory. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/run.h"

#define MAX_PRINTED_BYTES MEGABYTES(4)

static pthread_mutex_t launch_lock = PTHREAD_MUTEX_INITIALIZER;
static off_t consumed;

void console_open(void) {
    int fd = memory_file(NULL, 0);

    fcntl(fd, F_SETFL, O_APPEND);
    dup2(fd, STDOUT_FILENO);
    close(fd);
}

/* Launches that print go one at a time, so that a rerun can take back just what its first try printed. */
void console_lock(void) {
    pthread_mutex_lock(&launch_lock);
}

void console_unlock(void) {
    pthread_mutex_unlock(&launch_lock);
}

/* Takes what has been printed since the last time, or its first `limit` bytes, and frees the rest. */
static void take(Bytes *text, int64_t limit) {
    off_t end;

    flockfile(stdout);
    fflush(stdout);
    end = lseek(STDOUT_FILENO, 0, SEEK_END);
    if (end > consumed) {
        size_t size = (size_t)MIN(end - consumed, limit);
        ssize_t got;

        text->data = allocate(size);
        got = pread(STDOUT_FILENO, text->data, size, consumed);
        text->size = (size_t)MAX(got, 0);
        fallocate(STDOUT_FILENO, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, end);
        consumed = end;
    }
    funlockfile(stdout);
}

void console_discard(void) {
    Bytes text = {0};

    take(&text, 0);
    bytes_free(&text);
}

bool console_forward(Run *run) {
    Bytes text = {0};
    bool ok;

    take(&text, MAX_PRINTED_BYTES + 1);
    ok = ADD(run->printed_bytes, (int64_t)text.size) <= MAX_PRINTED_BYTES ||
         fail(SQLSTATE_LIMIT, "it printed more than %d MB", (int)(MAX_PRINTED_BYTES >> 20));
    if (ok && text.size > 0)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_NOTICE, .run = run->id}, text.data, text.size, NULL,
                        0);
    bytes_free(&text);
    return ok;
}
