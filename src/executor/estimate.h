/* The rows that a statement is expected to send to the device, by the planner's estimates. */
#ifndef KAPPA_ESTIMATE_H
#define KAPPA_ESTIMATE_H

/* Called while preloading. */
void estimate_init(void);

#endif
