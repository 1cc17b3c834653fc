#include "engine/steps/sort/radix.h"

#include "engine/runs/code.h"
#include "protocol/compilation.h"

#define WARP_THREADS 32
#define WORD_BITS 64

/* How work is cut into spans: enough of them to fill the device, and few enough to keep the digit counts small. */
typedef struct Grain {
    int64_t most_spans;
    int64_t least_items;
    int threads;
} Grain;

static void *sort_kernel;

bool radix_prepare(Run *run, Lane *lane) {
    return code_load_builtin(run, lane, KAPPA_SORT_SOURCE, &sort_kernel);
}

static Grain grain(void) {
    return device->architecture() ? (Grain){4096, 1024, WARP_THREADS} : (Grain){64, 16384, 1};
}

static int64_t span_items(int64_t count) {
    return kappa_align(MAX(grain().least_items, (count + grain().most_spans - 1) / grain().most_spans));
}

static int64_t span_count(int64_t count) {
    return (count + span_items(count) - 1) / span_items(count);
}

static void *carve(char **next, int64_t bytes) {
    return (*next += kappa_align(bytes)) - kappa_align(bytes);
}

bool radix_start(Radix *radix, Run *run, Lane *lane, int64_t rows) {
    int64_t word_bytes = kappa_align((rows + 1) * (int64_t)sizeof(uint64_t));
    int64_t order_bytes = kappa_align(rows * (int64_t)sizeof(uint32_t));
    int64_t digit_bytes = span_count(rows) * KAPPA_DIGITS * (int64_t)sizeof(uint64_t);
    /* Spans are rounded up, so a scan of fewer items can have more of them than the rows have. */
    int64_t span_bytes = grain().most_spans * (int64_t)sizeof(uint64_t);
    int64_t bounds_bytes = (int64_t)sizeof(KappaWordBounds[MAX_KEY_PARTS]);
    char *next = memory_allocate(run, lane, 2 * (word_bytes + order_bytes) + digit_bytes + span_bytes + bounds_bytes);

    *radix = (Radix){.run = run, .lane = lane, .rows = rows, .memory = next};
    if (!next)
        return false;
    for (int i = 0; i < 2; i++) {
        radix->words[i] = carve(&next, word_bytes);
        radix->orders[i] = carve(&next, order_bytes);
    }
    radix->digit_sums = carve(&next, digit_bytes);
    radix->span_sums = carve(&next, span_bytes);
    radix->bounds = carve(&next, bounds_bytes);
    return true;
}

void radix_launch(const Radix *radix, KappaSortLaunch launch, int64_t count) {
    launch.count = count;
    launch.span = span_items(count);
    if (count > 0 && !failure.status.is_set)
        lane_launch(radix->lane, sort_kernel, (Grid){span_count(count), 1, grain().threads}, &launch, sizeof(launch));
}

void radix_scan(const Radix *radix, uint64_t *words, int64_t count) {
    if (span_count(count) > 1)
        radix_launch(radix, (KappaSortLaunch){KAPPA_SUM_SPANS, .words = words, .sums = radix->span_sums}, count);
    radix_launch(radix, (KappaSortLaunch){KAPPA_SCAN_SPANS, .words = words, .sums = radix->span_sums}, count);
}

/* Turns a part that is text into one of numbers, whose memory the caller frees. */
static void *number_bytes(const Radix *radix, KappaPlanes *part) {
    void *numbers = memory_allocate(radix->run, radix->lane, radix->rows * (int64_t)sizeof(uint32_t));

    device->zero(radix->lane->stream, radix->words[0], (size_t)radix->rows * sizeof(uint64_t));
    radix_launch(radix, (KappaSortLaunch){KAPPA_NUMBER_BYTES, .from = *part, .words = radix->words[0], .to = numbers},
                 radix->rows);
    *part = (KappaPlanes){numbers, part->nulls, .width = sizeof(uint32_t), .form = KAPPA_KEY_UNSIGNED};
    return numbers;
}

static bool measure(const Radix *radix, const KappaPlanes *parts, int count, KappaWordBounds *bounds) {
    size_t bytes = (size_t)count * sizeof(KappaWordBounds);

    device->zero(radix->lane->stream, radix->bounds, bytes);
    for (int i = 0; i < count; i++)
        radix_launch(radix, (KappaSortLaunch){KAPPA_MEASURE, .from = parts[i], .to = radix->bounds + i}, radix->rows);
    device->copy(radix->lane->stream, radix->lane->pinned, radix->bounds, bytes);
    if (!run_wait(radix->run, radix->lane) || failure.status.is_set)
        return false;
    memcpy(bounds, radix->lane->pinned, bytes);
    return true;
}

/* Sorts `order` by the low bits of the first list of words, a digit at a time. */
static const uint32_t *sort_words(const Radix *radix, const uint32_t *order, int bits) {
    for (int shift = 0, side = 0; shift < bits; shift += KAPPA_DIGIT_BITS, side = !side) {
        KappaSortLaunch launch = {KAPPA_COUNT_DIGITS,
                                  .shift = shift,
                                  .order = order,
                                  .next_order = radix->orders[order == radix->orders[0]],
                                  .words = radix->words[side],
                                  .sums = radix->digit_sums,
                                  .to = radix->words[!side]};

        radix_launch(radix, launch, radix->rows);
        radix_scan(radix, radix->digit_sums, span_count(radix->rows) * KAPPA_DIGITS);
        launch.action = KAPPA_MOVE_BY_DIGIT;
        radix_launch(radix, launch, radix->rows);
        order = launch.next_order;
    }
    return order;
}

/* Only the bits that vary are sorted by, and as many parts as fit share a word. */
static const uint32_t *sort_parts(const Radix *radix, const KappaPlanes *parts, const KappaWordBounds *bounds,
                                  int count) {
    const uint32_t *order = NULL;
    int used = 0;

    for (int i = count - 1; i >= 0; i--) {
        uint64_t varying = bounds[i].ones & bounds[i].zeros;
        KappaSortLaunch launch = {KAPPA_PACK, .base = ~bounds[i].inverted_minimum, .from = parts[i],
                                  .words = radix->words[0]};
        int bits;

        if (varying == 0)
            continue;
        launch.constant_bits = __builtin_ctzll(varying);
        bits = WORD_BITS - __builtin_clzll(bounds[i].maximum - launch.base) - launch.constant_bits;
        if (used + bits > WORD_BITS) {
            order = sort_words(radix, order, used);
            used = 0;
        }
        launch.order = order;
        launch.shift = used;
        radix_launch(radix, launch, radix->rows);
        used += bits;
    }
    return sort_words(radix, order, used);
}

const uint32_t *radix_sort(Radix *radix, KappaPlanes *parts, int count) {
    KappaWordBounds bounds[MAX_KEY_PARTS];
    void *numbers[MAX_KEY_PARTS] = {0};
    const uint32_t *order = NULL;

    for (int i = 0; i < count; i++)
        if (parts[i].form == KAPPA_KEY_BYTES)
            numbers[i] = number_bytes(radix, &parts[i]);
    if (measure(radix, parts, count, bounds))
        order = sort_parts(radix, parts, bounds, count);
    for (int i = 0; i < count; i++)
        memory_free(radix->run, radix->lane, numbers[i]);
    return order;
}
