/* What the holder of a slot and the supervisor tell each other about its engine. */
#ifndef KAPPA_POOL_ENGINES_H
#define KAPPA_POOL_ENGINES_H

uint64 engine_await(int slot, uint32 wait_event);
uint64 engine_if_started(int slot);
void engine_note_failed_start(int slot);
void engine_note_greeting(int slot, uint64 generation);
void engine_retire(int slot, uint64 generation);

#endif
