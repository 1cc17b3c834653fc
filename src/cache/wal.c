#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/heapam_xlog.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "access/xlogutils.h"
#include "catalog/pg_control.h"
#include "catalog/storage_xlog.h"
#include "storage/fd.h"

#include "cache/wal.h"

typedef struct Reading {
    WalPlace limit;
    bool has_met_limit;
} Reading;

WalPlace wal_readable(void) {
    WalPlace place;

    place.lsn = RecoveryInProgress() ? GetXLogReplayRecPtr(&place.timeline) : GetFlushRecPtr(&place.timeline);
    return place;
}

/* At the start of a page, the next record's place is past a header that nobody has written yet. */
WalPlace wal_end(void) {
    XLogRecPtr lsn;

    if (RecoveryInProgress())
        return wal_readable();
    lsn = GetXLogInsertRecPtr();
    if (XLogSegmentOffset(lsn, wal_segment_size) == SizeOfXLogLongPHD || lsn % XLOG_BLCKSZ == SizeOfXLogShortPHD)
        lsn -= lsn % XLOG_BLCKSZ;
    return (WalPlace){lsn, GetWALInsertionTimeLine()};
}

void wal_make_readable(WalPlace end) {
    if (!RecoveryInProgress() && end.timeline == GetWALInsertionTimeLine())
        XLogFlush(end.lsn);
}

/* PostgreSQL's own callbacks would wait for more WAL, and raise an error for a segment that is gone. */
static int read_page(XLogReaderState *reader, XLogRecPtr page, int wanted, XLogRecPtr record, char *buffer) {
    Reading *reading = reader->private_data;
    char path[MAXPGPATH];
    XLogSegNo segment;
    int count;

    if ((reading->has_met_limit = page + wanted > reading->limit.lsn))
        return -1;
    XLByteToSeg(page, segment, wal_segment_size);
    if (reader->seg.ws_file >= 0 && reader->seg.ws_segno != segment)
        wal_segment_close(reader);
    if (reader->seg.ws_file < 0) {
        XLogFilePath(path, reading->limit.timeline, segment, wal_segment_size);
        reader->seg.ws_file = BasicOpenFile(path, O_RDONLY | PG_BINARY);
        reader->seg.ws_segno = segment;
    }
    count = (int)Min(reading->limit.lsn - page, XLOG_BLCKSZ);
    return pg_pread(reader->seg.ws_file, buffer, count, (off_t)XLogSegmentOffset(page, wal_segment_size)) == count
               ? count
               : -1;
}

/* Locking, pruning, freezing and setting hints leave each snapshot's rows as they are, and in their order. */
static bool keeps_rows(XLogReaderState *reader) {
    uint8 info = XLogRecGetInfo(reader) & ~XLR_INFO_MASK;

    return (XLogRecGetRmid(reader) == RM_HEAP2_ID && (info & XLOG_HEAP_OPMASK) != XLOG_HEAP2_MULTI_INSERT) ||
           (XLogRecGetRmid(reader) == RM_HEAP_ID && (info & XLOG_HEAP_OPMASK) == XLOG_HEAP_LOCK) ||
           (XLogRecGetRmid(reader) == RM_XLOG_ID && info == XLOG_FPI_FOR_HINT);
}

/* A file's number can be used again, and so can a database's, which each of its records starts with. */
static bool changes_whole_files(XLogReaderState *reader, WalChange *change) {
    const char *data = XLogRecGetData(reader);
    uint8 info = XLogRecGetInfo(reader) & ~XLR_INFO_MASK;

    if (XLogRecGetRmid(reader) == RM_DBASE_ID) {
        memcpy(&change->file.database, data, sizeof(Oid));
    } else if (XLogRecGetRmid(reader) == RM_SMGR_ID && info == XLOG_SMGR_CREATE) {
        memcpy(&change->file, data, sizeof(TableFile));
    } else if (XLogRecGetRmid(reader) == RM_SMGR_ID && info == XLOG_SMGR_TRUNCATE) {
        change->first = ((const xl_smgr_truncate *)data)->blkno;
        memcpy(&change->file, data + sizeof(BlockNumber), sizeof(TableFile));
    }
    return OidIsValid(change->file.database);
}

static void visit_record(XLogReaderState *reader, void (*visit)(const WalChange *, void *), void *context) {
    WalChange change = {reader->ReadRecPtr, .end = InvalidBlockNumber};
    ForkNumber fork;

    if (changes_whole_files(reader, &change))
        visit(&change, context);
    for (int i = 0; i <= XLogRecMaxBlockId(reader) && !keeps_rows(reader); i++) {
        if (XLogRecGetBlockTagExtended(reader, (uint8)i, (void *)&change.file, &fork, &change.first, NULL) &&
            fork == MAIN_FORKNUM) {
            change.end = change.first + 1;
            visit(&change, context);
        }
    }
}

/* A record can end where a page does. PostgreSQL 15 asserts that a reader does not begin there. */
static XLogRecPtr past_page_header(XLogRecPtr lsn) {
    if (lsn % XLOG_BLCKSZ != 0)
        return lsn;
    return lsn + (XLogSegmentOffset(lsn, wal_segment_size) == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD);
}

bool wal_read(WalPlace *place, WalPlace limit, int64 most_bytes, void (*visit)(const WalChange *, void *),
              void *context) {
    XLogRecPtr enough = Min(limit.lsn, place->lsn + (uint64)most_bytes);
    Reading reading = {limit};
    XLogReaderState *reader;
    char *problem;

    if (place->timeline != limit.timeline || place->lsn >= limit.lsn)
        return place->timeline == limit.timeline;
    reader = XLogReaderAllocate(wal_segment_size, NULL,
                                XL_ROUTINE(.page_read = read_page, .segment_close = wal_segment_close), &reading);
    if (!reader)
        return false;
    XLogBeginRead(reader, past_page_header(place->lsn));
    for (; place->lsn < enough && XLogReadRecord(reader, &problem); place->lsn = reader->EndRecPtr)
        visit_record(reader, visit, context);
    XLogReaderFree(reader);
    return place->lsn >= enough || reading.has_met_limit;
}
