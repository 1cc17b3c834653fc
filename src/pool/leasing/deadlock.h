/*
 * Whether a wait for an engine is part of a deadlock. PostgreSQL's detector cannot tell by itself: a lock's waiter
 * needs all its blockers to go, but a waiter in the queue needs only one of the holders to.
 */
#ifndef KAPPA_DEADLOCK_H
#define KAPPA_DEADLOCK_H

#include "pool/pool.h"

int deadlock_find_slot(const Demand *demand);

#endif
