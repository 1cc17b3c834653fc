/* Starts no more workers than the uncached part of a table is worth. */
#ifndef KAPPA_WORKERS_H
#define KAPPA_WORKERS_H

void workers_init(void);

#endif
