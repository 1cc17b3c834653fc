/* Follows PostgreSQL's search for an order of joins. That only takes notes, so a small query pays next to nothing. */
#ifndef KAPPA_JOIN_SEARCH_H
#define KAPPA_JOIN_SEARCH_H

void join_search_init(void);

#endif
