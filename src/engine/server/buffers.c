#include "engine/server/buffers.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "engine/device/device.h"
#include "engine/server/limits.h"
#include "engine/threads.h"

static KappaBuffers wanted;
static const char *mapped;
static KappaStatus why_not;
static bool has_failed;

/*
 * A postmaster does not start while a process has an earlier one's segment attached. The engine ends with its
 * supervisor, which has the segment too.
 */
static const char *attach(void) {
    int64_t skipped = wanted.offset % sysconf(_SC_PAGESIZE);
    size_t bytes = (size_t)(skipped + (int64_t)wanted.count * KAPPA_PAGE_BYTES);
    char *segment = shmat(wanted.segment, NULL, SHM_RDONLY);
    const char *start;

    if ((intptr_t)segment == -1) {
        fail(SQLSTATE_SYSTEM, "could not attach shared buffers: %m");
        return NULL;
    }
    madvise(segment, (size_t)(wanted.offset - skipped) + bytes, MADV_DONTDUMP);
    limits_note_buffers((int64_t)bytes);
    start = device->map_host(segment + wanted.offset - skipped, bytes);
    return start ? start + skipped : NULL;
}

static void *map_buffers(void *unused) {
    device->enter_thread();
    STORE(mapped, attach());
    why_not = failure.status;
    STORE(has_failed, failure.status.is_set);
    return unused;
}

const char *buffers_find(KappaBuffers buffers) {
    static bool has_begun;

    if (!engine_is_shared) {
        fail(SQLSTATE_SYSTEM, "only the shared engine reads shared buffers");
        return NULL;
    }
    if (!__atomic_test_and_set(&has_begun, __ATOMIC_SEQ_CST)) {
        wanted = buffers;
        start_thread(map_buffers, NULL);
    }
    if (LOAD(has_failed))
        fail(SQLSTATE_SYSTEM, "%s", why_not.message);
    return LOAD(mapped);
}
