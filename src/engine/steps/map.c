/* Plain functions: each chunk goes to the next lane, and its output back to the backend that sent it. */
#include "engine/server/run.h"

typedef struct MapTask {
    Task task;
    Run *run;
    Block *block;
    Ticket ticket;
} MapTask;

static void send_output(Run *run, KappaChunk *output, const KappaFrame *frame, void *task) {
    (void)frame;
    run_send_output(run, ((MapTask *)task)->ticket.job, output, NULL);
}

static void call_host_body(MapTask *task, Lane *lane) {
    void *state = NULL;
    KappaHostCall call = {.headers = {task->block->header},
                          .inputs = {task->block->memory},
                          .flow = &state,
                          .first_chunk = true,
                          .last_chunk = true};

    host_call(task->run, lane, &call, task->ticket.job, NULL);
    host_end_flow(task->run, lane, &state);
}

static void perform(Task *base, Lane *lane) {
    MapTask *task = (MapTask *)base;
    Run *run = task->run;
    KappaFrame frame = {.inputs = {(KappaChunk *)task->block->memory}, .count = task->block->header->rows};

    ADD(run->counters.chunks, 1);
    if (run->open.shape.body == KAPPA_HOST)
        call_host_body(task, lane);
    else
        launch_program(run, lane, frame, send_output, task);
    run_note_failure(run, lane);
    run_answer(run, task->ticket, 0);
    block_release(run, lane, task->block);
    run_release(run, lane);
    free(task);
}

/* Takes over the block and the ticket. */
void map_chunk(Run *run, Lane *lane, Block *block, Ticket ticket, bool alone) {
    MapTask *task = allocate(sizeof(MapTask));

    *task = (MapTask){.task.perform = perform, .run = run_hold(run), .block = block, .ticket = ticket};
    if (alone)
        perform(&task->task, lane);
    else
        lanes_submit(run->lanes, run_pick_lane(run), &task->task);
}
