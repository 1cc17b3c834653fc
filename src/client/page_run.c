#include "postgres.h"

#include "access/parallel.h"

#include "client/page_run.h"
#include "client/readiness.h"
#include "client/run.h"
#include "client/run_state.h"
#include "pool/pool.h"

#define MAPPING "shared buffers are being mapped"
#define NO_MEMORY "the device has too little memory"
#define FAILED "the shared engine has failed to read them"

bool page_run_needs_tray(KappaRun *taker) {
    run_prepare(taker);
    return !owner_is_kappa(taker->owner);
}

/* Sending a notice can wait for the client, and pages would stay pinned meanwhile. Workers get no notices. */
static bool may_print(const KappaRun *run) {
    ListCell *cell;

    foreach (cell, steps_programs(run->options.steps))
        if (((const KappaProgram *)lfirst(cell))->shape.prints)
            return true;
    return run->is_host;
}

const char *page_run_open(PageRun *pages, KappaRun *taker, const KappaChunk *uniforms) {
    const KappaPagePlan *plan = chunk_values(uniforms, 0);
    List *steps = list_make1(step_for_pages(taker->name, uniforms, plan->column_count));
    const char *refusal;
    int device;

    if (!taker->is_open || taker->why_given_up)
        return "the run has ended";
    device = slot_device(lease.slots[taker->section.first]);
    if (taker->engine_count > 1)
        return "the rows are spread over several engines";
    if (device_is_exclusive(device))
        return "the GPU is in exclusive-process mode";
    if (may_print(taker))
        return "a function may print";
    if ((refusal = shared_engine_unready(steps_programs(steps), device, plan->awaits_buffers)))
        return refusal;
    *pages = (PageRun){.taker = taker, .tray_bytes = plan->tray_bytes};
    pages->run =
        run_create(&(KappaRunOptions){.steps = steps, .errors_are_hints = true, .only_device = DEVICE_BIT(device)});
    return NULL;
}

/* A run that has lost its engine would reopen by itself, with empty places and another tray. */
static bool is_usable(PageRun *pages) {
    if (!pages->failure && pages->has_begun && !pages->run->is_open)
        pages->failure = SHARED_ENGINE_ENDED;
    return !pages->failure;
}

int64 page_run_read(PageRun *pages, int place, const KappaPage *list, int count) {
    RecordsHeader header = records_header(sizeof(KappaPage), count);
    KappaChunk *chunk;

    if (!is_usable(pages))
        return 0;
    pages->has_begun = true;
    chunk = run_reserve(pages->run, header.chunk.bytes);
    chunk_write_header(chunk, &header.chunk);
    if (count > 0)
        memcpy(chunk_values(chunk, 0), list, count * sizeof(KappaPage));
    return run_send(pages->run, place, NULL, 0);
}

int64 page_run_write_tray(PageRun *pages, int place) {
    return page_run_read(pages, place, NULL, 0);
}

static const char *reason_for(const KappaStatus *status) {
    static bool has_logged;

    if (strcmp(status->sqlstate, "55000") == 0)
        return MAPPING;
    if (strcmp(status->sqlstate, "53200") == 0)
        return NO_MEMORY;
    ereport(has_logged ? DEBUG1 : LOG, errmsg("kappa could not read pages on the device: %.800s", status->message));
    has_logged = true;
    return FAILED;
}

KappaOutput *page_run_await(PageRun *pages, int64 job) {
    KappaStats *stats = pages->taker->options.stats;
    int64 since = clock_ns();
    KappaStatus status;
    KappaOutput *output = pages->failure ? NULL : run_try_output(pages->run, job, &status);

    if (!output && !pages->failure)
        pages->failure = reason_for(&status);
    if (stats)
        stats->wait_ns += clock_ns() - since;
    return output;
}

/*
 * Two engines take turns on a GPU, and each wait of one can cost a turn. With KAPPA_ALONE the taker's copy and first
 * kernel need only one.
 */
int64 page_run_hand_over(PageRun *pages, int input, int place, const KappaChunk *header) {
    Size header_bytes = chunk_header_bytes(header->column_count);
    int64 bytes = kappa_align((int64)(header_bytes + sizeof(KappaHandover)));
    KappaChunk *chunk;

    if (!is_usable(pages))
        return 0;
    chunk = memcpy(run_reserve(pages->taker, bytes), header, header_bytes);
    chunk->bytes = bytes;
    *KAPPA_HANDOVER(chunk) = (KappaHandover){pages->run->id, pages->tray_bytes, ParallelWorkerNumber + 1, place};
    if (pages->tray_bytes > 0 && !pages->has_sent_tray &&
        !link_forward_descriptor(pages->run->section.first, pages->taker->section.first)) {
        run_drop_reservation(pages->taker);
        pages->failure = FAILED;
        return 0;
    }
    pages->has_sent_tray = true;
    return run_send(pages->taker, input, NULL, KAPPA_FROM_PAGES | (pages->tray_bytes > 0 ? KAPPA_ALONE : 0));
}

void page_run_close(PageRun *pages) {
    run_destroy(pages->run);
    pages->run = NULL;
}
