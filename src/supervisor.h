/* The background worker that looks after the engines, the compilers and the table cache's memory. */
#ifndef KAPPA_SUPERVISOR_H
#define KAPPA_SUPERVISOR_H

/* Called while preloading. */
void supervisor_register(void);

#endif
