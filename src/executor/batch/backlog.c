#include "postgres.h"

#include "executor/executor.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "executor/attempt.h"
#include "executor/batch/backlog.h"
#include "settings.h"

#define FIRST_PORTION 16
#define GROWTH 8
#define MOST_BYTES ((int64)8 << 20)

typedef struct Piece {
    Batch batch;
    CachedSlice slice;
    int64 rows;
} Piece;

struct Backlog {
    Reader *reader;
    Foresight *foresight;
    MemoryContext context; /* of the pieces and the error */
    int64 unread;          /* rows that may still be read */
    Hazard hazard;
    int64 fills;
    ErrorData *error;

    List *pieces;
    int64 rows; /* that have not been taken */
    int64 bytes;
    int first_piece;
    int64 first_row;
    int next_piece;

    int64 size;    /* of a portion, while none has failed */
    int64 portion; /* what is left of the one on offer */
    int64 suspect; /* so many first rows are known to hold a failing one */
    bool is_paused;
};

void foresight_init(Foresight *foresight, Lookout lookout) {
    const char *reason;

    foresight->lookout = lookout;
    lookout.trusts_nothing = true;
    foresight->worst = plan_hazard(&lookout, &reason);
}

Backlog *backlog_create(Reader *reader, Foresight *foresight, int64 most_rows) {
    Backlog *backlog = palloc(sizeof(Backlog));

    *backlog = (Backlog){reader,
                         foresight,
                         AllocSetContextCreate(CurrentMemoryContext, "kappa backlog", ALLOCSET_DEFAULT_SIZES),
                         most_rows,
                         foresight->worst,
                         .size = foresight->lookout.plan && most_rows == PG_INT64_MAX ? FIRST_PORTION : most_rows};
    return backlog;
}

static void keep_column(Backlog *backlog, BatchColumn *to, const BatchColumn *from, int rows, Form_pg_attribute type) {
    to->has_nulls = from->has_nulls;
    memcpy(to->nulls, from->nulls, rows * sizeof(bool));
    memcpy(to->values, from->values, rows * sizeof(Datum));
    for (int row = 0; !type->attbyval && row < rows; row++) {
        if (!to->nulls[row]) {
            to->values[row] = datumCopy(to->values[row], false, type->attlen);
            backlog->bytes += (int64)datumGetSize(to->values[row], false, type->attlen);
        }
    }
    backlog->bytes += sizeof(BatchColumn);
}

static void keep_batch(Backlog *backlog, const Batch *batch, CachedSlice slice) {
    TupleDesc descriptor = ExecGetResultType(backlog->reader->plan);
    Piece *piece = palloc(sizeof(Piece));

    *piece = (Piece){*batch, slice, batch->rows + slice.rows};
    piece->batch.columns = palloc(batch->column_count * sizeof(BatchColumn));
    for (int i = 0; i < batch->column_count; i++)
        keep_column(backlog, &piece->batch.columns[i], &batch->columns[i], batch->rows, TupleDescAttr(descriptor, i));
    if (batch->tids)
        piece->batch.tids =
            memcpy(palloc(batch->rows * sizeof(ItemPointerData)), batch->tids, batch->rows * sizeof(ItemPointerData));
    backlog->pieces = lappend(backlog->pieces, piece);
    backlog->rows += piece->rows;
    backlog->unread -= piece->rows;
}

static void read_rows(void *argument) {
    Backlog *backlog = argument;
    const Foresight *foresight = backlog->foresight;
    int64 wanted = Min(backlog->hazard == HAZARD_UNSAFE ? 1 : Min(backlog->size, kappa_chunk_rows), backlog->unread);
    const Batch *batch;

    while (backlog->rows < wanted && backlog->bytes < MOST_BYTES && !backlog->is_paused &&
           (batch = reader_next(backlog->reader, wanted - backlog->rows))) {
        keep_batch(backlog, batch, backlog->reader->cache->slice);
        backlog->is_paused = foresight->pauses && foresight->pauses(batch, foresight->context);
    }
}

/* A hazard ends when the node that has it finishes. Looking is costly, so it is done ever more rarely. */
static void reassess(Backlog *backlog) {
    const char *reason;
    bool is_due = (backlog->fills & (backlog->fills - 1)) == 0;

    if (backlog->hazard == HAZARD_UNSAFE && is_due) {
        backlog->hazard = plan_hazard(&backlog->foresight->lookout, &reason);
        if (backlog->hazard == HAZARD_UNSAFE && backlog->fills > 0)
            backlog->foresight->refusal = reason;
    }
    backlog->fills++;
}

static void fill(Backlog *backlog) {
    const Foresight *foresight = backlog->foresight;
    const Batch *unfinished = &backlog->reader->batch;
    MemoryContext outer;

    MemoryContextReset(backlog->context);
    outer = MemoryContextSwitchTo(backlog->context);
    backlog->pieces = NIL;
    backlog->bytes = backlog->first_row = backlog->first_piece = 0;
    backlog->is_paused = false;
    reassess(backlog);
    if (backlog->hazard != HAZARD_DEFERRABLE) {
        read_rows(backlog);
    } else if ((backlog->error = attempt_work(read_rows, backlog, backlog->reader->plan)) && unfinished->rows > 0) {
        keep_batch(backlog, unfinished, (CachedSlice){0});
        if (foresight->pauses)
            foresight->pauses(unfinished, foresight->context);
    }
    MemoryContextSwitchTo(outer);
}

int64 backlog_offer(Backlog *backlog) {
    if (backlog->rows == 0 && !backlog->error)
        fill(backlog);
    if (backlog->rows == 0 && backlog->error)
        raise_deferred(backlog->error);
    backlog->portion = backlog->suspect > 0 ? (backlog->suspect + 1) / 2 : Min(backlog->size, kappa_chunk_rows);
    backlog->portion = Min(backlog->portion, backlog->rows);
    if (backlog->suspect == 0 && backlog->portion == backlog->size)
        backlog->size *= GROWTH;
    backlog->next_piece = backlog->first_piece;
    return backlog->portion;
}

const Batch *backlog_next(Backlog *backlog, int *first_row, CachedSlice *slice) {
    int64 taken = backlog->next_piece == backlog->first_piece ? backlog->first_row : 0;
    const Piece *piece;

    if (backlog->next_piece == list_length(backlog->pieces))
        return NULL;
    piece = list_nth(backlog->pieces, backlog->next_piece++);
    *slice = piece->slice;
    *first_row = slice->rows > 0 ? 0 : (int)taken;
    if (slice->rows > 0) {
        slice->first += taken;
        slice->rows -= taken;
    }
    return &piece->batch;
}

void backlog_take(Backlog *backlog, int64 rows) {
    backlog->rows -= rows;
    backlog->portion -= rows;
    backlog->suspect = Max(backlog->suspect - rows, 0);
    backlog->first_row += rows;
    while (backlog->rows > 0 && backlog->first_row >= ((Piece *)list_nth(backlog->pieces, backlog->first_piece))->rows)
        backlog->first_row -= ((Piece *)list_nth(backlog->pieces, backlog->first_piece++))->rows;
}

void backlog_narrow(Backlog *backlog) {
    backlog->suspect = backlog->portion;
    backlog->size = FIRST_PORTION;
}

bool backlog_has_failed(const Backlog *backlog) {
    return backlog->error != NULL;
}

void backlog_forgive(Backlog *backlog) {
    backlog->error = NULL;
}
