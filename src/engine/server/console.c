#include "engine/server/console.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t launch_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_open;
static off_t consumed;
static int printers;

void console_open(void) {
    int fd = memory_file(NULL, 0);

    fcntl(fd, F_SETFL, O_APPEND);
    dup2(fd, STDOUT_FILENO);
    dup2(fd, STDERR_FILENO);
    close(fd);
    is_open = true;
}

/* Launches that print go one at a time, so that a rerun can take back just what its first try printed. */
void console_lock(void) {
    pthread_mutex_lock(&launch_lock);
}

void console_unlock(void) {
    pthread_mutex_unlock(&launch_lock);
}

/* Takes what has been printed since the last time, or its first `limit` bytes, and frees the rest. */
void console_take(Bytes *text, int64_t limit) {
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
        STORE(consumed, end);
    }
    funlockfile(stdout);
}

void console_discard(void) {
    Bytes text = {0};

    console_take(&text, 0);
    bytes_free(&text);
}

void console_add_printer(void) {
    ADD(printers, 1);
}

/* What is left must not turn up in another statement, but until the last program closes it may be another's. */
void console_remove_printer(void) {
    if (ADD(printers, -1) == 0)
        console_discard();
}

/* The bytes that nobody has taken yet. This and the next take no lock, which a body that prints may never give up. */
int64_t console_pending(void) {
    off_t end = is_open ? lseek(STDOUT_FILENO, 0, SEEK_END) : 0;

    return MAX(end - LOAD(consumed), 0);
}

/* The end of those bytes, on one line. */
void console_tail(char *text, size_t size) {
    int64_t pending = console_pending();
    int64_t wanted = MIN(pending, (int64_t)size - 1);
    ssize_t got = wanted > 0 ? pread(STDOUT_FILENO, text, (size_t)wanted, LOAD(consumed) + pending - wanted) : 0;
    size_t kept = 0;

    for (ssize_t i = 0; i < got; i++) {
        if (!isspace((unsigned char)text[i]))
            text[kept++] = text[i];
        else if (kept > 0 && i + 1 < got && !isspace((unsigned char)text[i + 1]))
            text[kept++] = ' ';
    }
    text[kept] = '\0';
}
