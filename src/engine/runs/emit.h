/* kappa.emit_limit: how much more than it has read a table function may emit. */
#ifndef KAPPA_ENGINE_EMIT_H
#define KAPPA_ENGINE_EMIT_H

#include "engine/runs/code.h"

void emit_note_input(Code *code, const KappaChunk *header);
/* The most that the next launch may emit. */
int64_t emit_rows_left(const Code *code);
bool emit_allow(Code *code, const KappaChunk *output);

#endif
