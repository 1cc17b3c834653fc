/* KappaAgg's runs. Chunks are reduced into one table of groups, which all lanes share. */
#ifndef KAPPA_ENGINE_REDUCE_H
#define KAPPA_ENGINE_REDUCE_H

#include "engine/server/run.h"

/* What a table holds, or has room for. */
typedef struct Amount {
    int64_t groups;
    int64_t heap_bytes;
} Amount;

typedef struct Groups {
    KappaReduction device;
    Amount room;
    Amount used; /* as of the launches that have ended */
} Groups;

/* reduce.c. These take over the blocks and the ticket. Input 0 has rows, and input 1 groups that were output before. */
Reduction *reduction_create(void);
void reduce_chunk(Run *run, Lane *lane, const KappaMessage *message, Block *block, Ticket ticket);
void reduce_blocks(Run *run, Lane *lane, Block **blocks, int count, Ticket ticket);
void reduce_finish(Run *run, Lane *lane, Ticket ticket);
void reduction_free(Reduction *reduction);

/* groups.c */
int64_t bytes_per_group(const Run *run);
bool groups_create(Run *run, Lane *lane, Groups *groups, Amount room);
void groups_free(Run *run, Lane *lane, Groups *groups);
bool groups_add(Run *run, Lane *lane, const Groups *groups, KappaFrame frame, int chunk_count, Amount *used);
bool groups_fold(Run *run, Lane *lane, const Groups *groups);
bool groups_grow(Run *run, Lane *lane, Groups *groups, Amount room);
void groups_output(Run *run, Lane *lane, Groups *groups, OutputHandler handle);

#endif
