#include "engine/steps/sort/spread.h"

/* A giant has more than this part of the rows, and is this many times the mean. */
#define GIANT_PART 16
#define GIANT_TIMES_MEAN 16

typedef struct Share {
    int64_t first;
    int64_t count;
} Share;

/* Lane i starts with share i, and each then takes the next that is left. */
typedef struct Spread {
    ShareWork work;
    Bytes shares;
    int64_t next;
    int lanes_left;
} Spread;

static void take_shares(Step *step, Lane *lane, void *context) {
    Spread *spread = context;
    const Share *shares = (const Share *)spread->shares.data;

    for (int64_t i = lane->index; i < (int64_t)(spread->shares.size / sizeof(Share)) && run_goes_on(step->run);
         i = ADD(spread->next, 1) - 1)
        spread->work(step, lane, shares[i].first, shares[i].count);
    if (ADD(spread->lanes_left, -1) == 0) {
        bytes_free(&spread->shares);
        free(spread);
    }
}

static void add_shares(Bytes *shares, int64_t first, int64_t end, int64_t most) {
    for (; first < end; first += MIN(most, end - first))
        bytes_add(shares, &(Share){first, MIN(most, end - first)}, sizeof(Share));
}

static void spread_shares(Step *step, Bytes shares, ShareWork work) {
    int lanes = (int)MIN((size_t)step->run->open.streams, shares.size / sizeof(Share));
    Spread *spread = lanes > 0 ? duplicate(&(Spread){work, shares, lanes, lanes}, sizeof(Spread)) : NULL;

    for (int i = 0; i < lanes; i++)
        schedule_task(step, i, take_shares, spread);
}

void spread_partitions(Step *step, const Sorted *sorted, int64_t most, ShareWork work) {
    int64_t rows = sorted->block->header->rows;
    int64_t giant_rows = MAX(rows / GIANT_PART, rows / MAX(sorted->partition_count, 1) * GIANT_TIMES_MEAN);
    Bytes giants = {0};
    Bytes others = {0};
    int64_t first = 0;

    for (int64_t i = 0; i < sorted->partition_count; i++) {
        if (sorted->starts[i + 1] - sorted->starts[i] > giant_rows) {
            add_shares(&giants, i, i + 1, 1);
            add_shares(&others, first, i, most);
            first = i + 1;
        }
    }
    add_shares(&others, first, sorted->partition_count, most);
    if (others.size > 0)
        bytes_add(&giants, others.data, others.size);
    bytes_free(&others);
    spread_shares(step, giants, work);
}

void spread_rows(Step *step, const Sorted *sorted, int64_t most, ShareWork work) {
    Bytes shares = {0};

    add_shares(&shares, 0, sorted->block->header->rows, most);
    spread_shares(step, shares, work);
}
