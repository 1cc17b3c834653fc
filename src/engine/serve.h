/* The thread behind each connection. It uploads chunks on a stream of its own, while lanes run earlier ones. */
#ifndef KAPPA_ENGINE_SERVE_H
#define KAPPA_ENGINE_SERVE_H

#include "engine/util.h"

void *serve_connection(void *fd);

#endif
