/* What bodies print. Standard output and standard error are one file in memory, so none of it can fill the log. */
#ifndef KAPPA_ENGINE_CONSOLE_H
#define KAPPA_ENGINE_CONSOLE_H

#include "engine/util.h"

void console_open(void);
void console_lock(void);
void console_unlock(void);
void console_take(Bytes *text, int64_t limit);
void console_discard(void);
void console_add_printer(void);
void console_remove_printer(void);
int64_t console_pending(void);
void console_tail(char *text, size_t size);

#endif
