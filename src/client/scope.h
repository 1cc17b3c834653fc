/*
 * How long runs stay open and a lease is held: until the executor call or utility command that began them returns.
 * So an idle cursor or an idle transaction holds no engine.
 */
#ifndef KAPPA_SCOPE_H
#define KAPPA_SCOPE_H

extern int scope_depth;

/* Called while preloading. */
void scope_init(void);

void scope_expect_lease(int depth);
void scope_release_unused(void);
void scope_shed_engines(void);

#endif
