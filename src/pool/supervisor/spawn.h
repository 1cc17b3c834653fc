/* How the supervisor starts kappa-engine, and the folders, socket and arena that it makes for it. */
#ifndef KAPPA_SPAWN_H
#define KAPPA_SPAWN_H

#include "pool/pool.h"

/* These three return -1 and set errno on failure. */
pid_t spawn_probe(int *output);
pid_t spawn_compiler(int request);
pid_t spawn_engine(int slot, uint64 generation, int *arena);

void spawn_clean_up(uint64 generation, int arena);
void spawn_prepare(void);
void spawn_remove_sockets(void);
bool listen_privately(int fd, const struct sockaddr_un *address);

#endif
