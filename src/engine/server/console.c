/* What bodies print. Standard output and standard error are one file in memory, so none of it can fill the log. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/server/run.h"

static pthread_mutex_t launch_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_open;
static off_t consumed;
static int printing_runs;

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
        STORE(consumed, end);
    }
    funlockfile(stdout);
}

void console_discard(void) {
    Bytes text = {0};

    take(&text, 0);
    bytes_free(&text);
}

/* A host body's libraries print too. */
static bool may_print(const Run *run) {
    return run->open.shape.prints || run->open.shape.body == KAPPA_HOST;
}

void console_open_run(const Run *run) {
    ADD(printing_runs, may_print(run));
}

/* What is left must not turn up in another statement, but until the last run closes it may be another's. */
void console_close_run(const Run *run) {
    if (may_print(run) && ADD(printing_runs, -1) == 0)
        console_discard();
}

/* The client is spared the flood that led to a limit. */
bool console_forward(Run *run) {
    Bytes text = {0};
    bool ok;

    take(&text, run->open.print_limit + 1);
    ok = ADD(run->printed_bytes, (int64_t)text.size) <= run->open.print_limit ||
         fail(SQLSTATE_LIMIT, KAPPA_PRINT_LIMIT_MESSAGE);
    if (ok && text.size > 0 && strcmp(failure.status.message, KAPPA_PRINT_LIMIT_MESSAGE) != 0)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_NOTICE, .run = run->id}, text.data, text.size, NULL,
                        0);
    bytes_free(&text);
    return ok;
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
