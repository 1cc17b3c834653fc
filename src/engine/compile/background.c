/* `kappa-engine compile`. A process of its own holds no lease, and goes on whatever becomes of the engines. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/compile/compile.h"
#include "engine/server/limits.h"
#include "protocol/compilation.h"

/* About a tenth of a core that a backend wants too. With less, a busy server would hardly ever get its programs. */
#define NICENESS 10

/* Where Linux schedules each session as a group, a process's own niceness only counts within that group. */
static void give_way(void) {
    int group = open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC);

    setpriority(PRIO_PROCESS, 0, NICENESS);
    if (group >= 0) {
        dprintf(group, "%d", NICENESS);
        close(group);
    }
}

static bool split_sources(const Bytes *file, Sources *sources) {
    size_t at = sizeof(KappaCompilation);

    for (size_t i = 0; i < LENGTH(sources->parts); i++) {
        if (at >= file->size)
            return fail(SQLSTATE_SYSTEM, "the request is incomplete");
        sources->parts[i] = file->data + at;
        at += strlen(sources->parts[i]) + 1;
    }
    return true;
}

void compile_in_background(void) {
    KappaCompilationOutcome outcome = {0};
    Bytes file = {0};
    Sources sources;

    bytes_read(&file, KAPPA_COMPILATION_FD);
    if (split_sources(&file, &sources)) {
        const KappaCompilation *request = (const KappaCompilation *)file.data;

        if (!request->is_awaited)
            give_way();
        limits_set_host_memory(request->host_memory_limit);
        limits_start_watch();
        outcome.is_built = build_into_cache(&sources, *request->architecture ? request->architecture : NULL,
                                            request->compile_cache_bytes, &outcome.cache_file, &outcome.has_compiled);
    }
    snprintf(outcome.failure, sizeof(outcome.failure), "%.200s%s%.790s", failure.status.message,
             failure.detail.size > 0 ? "\n" : "", bytes_text(&failure.detail));
    write_all(KAPPA_COMPILATION_FD, &outcome, sizeof(outcome));
    bytes_free(&file);
}
