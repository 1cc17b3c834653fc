/* Adding up what runs have done. */
#include "postgres.h"

#include "pool/run_state.h"

/* Adds what `now` has beyond `before`, and brings `before` up to it. Lanes may report their totals out of order. */
static void add_growth(KappaCounters *total, const KappaCounters *now, KappaCounters *before) {
#define ADD_GROWTH(field)                                                                                              \
    (total->field += Max(now->field - before->field, 0), before->field = Max(before->field, now->field))
    ADD_GROWTH(chunks);
    ADD_GROWTH(compilations);
    ADD_GROWTH(bytes_in);
    ADD_GROWTH(bytes_out);
    ADD_GROWTH(compile_ns);
    ADD_GROWTH(copy_ns);
    ADD_GROWTH(kernel_ns);
    total->categories = Max(total->categories, now->categories);
    total->peak_memory = Max(total->peak_memory, now->peak_memory);
    total->streams |= now->streams;
}

void stats_add(KappaStats *total, const KappaStats *part) {
    add_growth(&total->engine, &part->engine, &(KappaCounters){0});
    total->scan_ns += part->scan_ns;
    total->wait_ns += part->wait_ns;
    total->processes += part->processes;
    total->read_pages |= part->read_pages;
    total->read_slots |= part->read_slots;
    if (total->device[0] == '\0')
        strlcpy(total->device, part->device, sizeof(total->device));
}

/* Takes in the run's totals so far. The caller's stats are not touched yet: during an abort they may be gone. */
void stats_note(KappaRun *run, const KappaCounters *totals) {
    add_growth(&run->uncounted, totals, &run->reported);
}

void stats_update(KappaRun *run) {
    if (run->options.stats && !run->is_joined)
        add_growth(&run->options.stats->engine, &run->uncounted, &(KappaCounters){0});
    run->uncounted = (KappaCounters){0};
}
