/* Telling the backend how large the categories are. Most are small, so those of one size are counted together. */
#include "engine/steps/flows/flows.h"

#define COUNTED_SIZES 1024

void sizes_send(Run *run, const int64_t *starts, int64_t count) {
    int64_t counts[COUNTED_SIZES] = {0};
    Bytes sizes = {0};

    for (int64_t i = 0; i < count; i++) {
        int64_t rows = starts[i + 1] - starts[i];

        if (rows < COUNTED_SIZES)
            counts[rows]++;
        else
            bytes_add(&sizes, &(KappaSize){rows, 1}, sizeof(KappaSize));
    }
    for (int64_t rows = 0; rows < COUNTED_SIZES; rows++)
        if (counts[rows] > 0)
            bytes_add(&sizes, &(KappaSize){rows, counts[rows]}, sizeof(KappaSize));
    if (count > 0)
        connection_send(run->owner, (KappaMessage){.type = KAPPA_SIZES, .run = run->id}, sizes.data, sizes.size, NULL,
                        0);
    bytes_free(&sizes);
}
