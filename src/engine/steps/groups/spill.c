#include "engine/steps/groups/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

void spill_write(void *context, KappaChunk *output, const KappaFrame *frame) {
    Spill *spill = context;

    (void)frame;
    if (spill->bytes == 0)
        spill->fd = open(KAPPA_SCRATCH_DIRECTORY, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    spill->bytes += output->bytes;
    if (spill->limit >= 0 && spill->bytes > spill->limit)
        fail("53400", "the groups that do not fit kappa.device_memory_limit exceed temp_file_limit (%" PRId64 " kB)",
             spill->limit / 1024);
    else if (spill->fd < 0 || !write_all(spill->fd, output, (size_t)output->bytes))
        fail(errno == ENOSPC ? "53100" : "58030",
             "could not write the groups that do not fit kappa.device_memory_limit: %s", strerror(errno));
}

void spill_read(const Spill *spill, const Run *run, OutputHandler handle, void *context) {
    KappaChunk header;

    for (int64_t start = 0; start < spill->bytes && run_goes_on(run); start += header.bytes) {
        bool has_header = pread(spill->fd, &header, sizeof(header), start) == sizeof(header);
        KappaChunk *output = has_header ? allocate((size_t)header.bytes) : NULL;

        if (!output || pread(spill->fd, output, (size_t)header.bytes, start) != header.bytes) {
            fail("58030", "could not read the groups that did not fit kappa.device_memory_limit");
            free(output);
            return;
        }
        handle(context, output, NULL);
        free(output);
    }
}

void spill_drop(Spill *spill) {
    if (spill->bytes > 0 && spill->fd >= 0)
        close(spill->fd);
    spill->bytes = 0;
}
