/* kappa's hooks into the planner. */
#ifndef KAPPA_PLANNER_H
#define KAPPA_PLANNER_H

void planner_init(void);

#endif
