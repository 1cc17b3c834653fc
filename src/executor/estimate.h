/* The rows that a statement is expected to send to the device, by the planner's estimates. */
#ifndef KAPPA_ESTIMATE_H
#define KAPPA_ESTIMATE_H

/* Called as a reader begins, so that a session without any is spared the hook. */
void estimate_from_now_on(void);

#endif
