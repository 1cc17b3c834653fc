/* Reloading cached tables in the background. */
#ifndef KAPPA_REFRESH_H
#define KAPPA_REFRESH_H

/* In the supervisor: starts a reload if one is due, and returns the milliseconds until it looks again. */
long refresh_if_due(void);

#endif
