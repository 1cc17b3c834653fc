/* The settings that cap what a statement takes from the machine. */
#ifndef KAPPA_ENGINE_LIMITS_H
#define KAPPA_ENGINE_LIMITS_H

#include "engine/util.h"

struct Run;

void limits_start_watch(void);
void limits_open_run(const struct Run *run);
void limits_close_run(const struct Run *run);
int64_t limits_statement_number(void);
int64_t limits_host_memory(void);
void limits_set_host_memory(int64_t bytes);

bool limits_take_device_memory(const struct Run *run, int64_t bytes);
void limits_return_device_memory(int64_t bytes);
bool limits_take_pinned_memory(struct Run *run, int64_t bytes);

void limits_note_input(struct Run *run, const KappaChunk *header);
int64_t limits_rows_left(const struct Run *run);
bool limits_allow_output(struct Run *run, const KappaChunk *output);

#endif
