/* While PostgreSQL has control it may sleep, or wait for a lock or a client. Engines without state are parked then. */
#include "postgres.h"

#include "client/run_state.h"

/* Never throws. */
void parking_begin(void) {
    bool has_state[MAX_LEASED] = {0};
    dlist_iter iter;

    dlist_foreach (iter, &open_runs) {
        const KappaRun *run = dlist_container(KappaRun, node, iter.cur);

        for (int i = 0; run->has_state && i < run->section.count; i++)
            has_state[run->section.first + i] = true;
    }
    for (int engine = 0; engine < lease.count; engine++)
        if (!has_state[engine])
            lease_park(engine);
}

/*
 * Before anything is sent. False if another statement has taken one of the engines. That had answered everything by
 * then, so its runs lose nothing, and reopen elsewhere. Never throws.
 */
bool parking_end(Section section) {
    bool is_whole = true;

    for (int engine = section.first; engine < section.first + section.count; engine++) {
        if (!lease_resume(engine)) {
            link_leave(engine);
            is_whole = false;
        }
    }
    return is_whole;
}
