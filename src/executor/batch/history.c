#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"

#include "executor/batch/history.h"

struct History {
    Tuplestorestate *rows;
    TupleTableSlot *added; /* a row's values, and then its tid */
    TupleTableSlot *found;
    bool is_past_end;
};

History *history_create(TupleDesc descriptor) {
    History *history = palloc0(sizeof(History));
    TupleDesc stored = CreateTemplateTupleDesc(descriptor->natts + 1);

    for (int i = 1; i <= descriptor->natts; i++)
        TupleDescCopyEntry(stored, (AttrNumber)i, descriptor, (AttrNumber)i);
    TupleDescInitEntry(stored, (AttrNumber)stored->natts, NULL, TIDOID, -1, 0);
    history->rows = tuplestore_begin_heap(true, false, work_mem);
    history->added = MakeSingleTupleTableSlot(stored, &TTSOpsVirtual);
    history->found = MakeSingleTupleTableSlot(stored, &TTSOpsMinimalTuple);
    return history;
}

void history_end(History *history) {
    ExecDropSingleTupleTableSlot(history->found);
    tuplestore_end(history->rows);
}

bool history_step(History *history, bool is_forward, TupleTableSlot *slot) {
    int count = slot->tts_tupleDescriptor->natts;
    bool is_on_newest = tuplestore_ateof(history->rows) && !history->is_past_end;

    /* From its end, the store would go back to the row that has just been returned. */
    if (!is_forward && is_on_newest && !tuplestore_advance(history->rows, false))
        return false;
    history->is_past_end = false;
    if ((is_forward && tuplestore_ateof(history->rows)) ||
        !tuplestore_gettupleslot(history->rows, is_forward, false, history->found))
        return false;
    slot_getallattrs(history->found);
    memcpy(slot->tts_values, history->found->tts_values, count * sizeof(Datum));
    memcpy(slot->tts_isnull, history->found->tts_isnull, count * sizeof(bool));
    slot->tts_tid = *(ItemPointer)DatumGetPointer(history->found->tts_values[count]);
    return true;
}

void history_add(History *history, TupleTableSlot *slot) {
    TupleTableSlot *added = ExecClearTuple(history->added);
    int count = added->tts_tupleDescriptor->natts - 1;

    history->is_past_end = !slot;
    if (!slot)
        return;
    memcpy(added->tts_values, slot->tts_values, count * sizeof(Datum));
    memcpy(added->tts_isnull, slot->tts_isnull, count * sizeof(bool));
    added->tts_values[count] = PointerGetDatum(&slot->tts_tid);
    added->tts_isnull[count] = false;
    tuplestore_puttupleslot(history->rows, ExecStoreVirtualTuple(added));
}
