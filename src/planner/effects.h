/* What one expression changes and another sees, so that their order matters. */
#ifndef KAPPA_EFFECTS_H
#define KAPPA_EFFECTS_H

#include "planner/batch/rewrite.h"

enum {
    STATE_RANDOM = 1 << 0,           /* the place in random()'s sequence */
    STATE_OWN_SETTINGS = 1 << 1,     /* what current_setting() returns */
    STATE_BUILT_IN_SETTINGS = 1 << 2 /* what a stable built-in depends on, such as the time zone */
};

typedef struct Effects {
    int reads;
    int writes;
} Effects;

Effects expression_effects(const Node *node, const PlannedStmt *statement);
/* Of what the plan does between its first row and its last. */
Effects plan_effects(Plan *plan, const PlannedStmt *statement);

/* Why the node's calls cannot run ahead of the volatile functions around them; NULL if they can. */
const char *order_refusal(const Rewrite *rewrite, Plan *plan, int writes_around);

/*
 * If the node has calls and draws random numbers in several places, leaves it just the draws, in their order, and
 * returns a Result that does the rest. Otherwise returns the node.
 */
Plan *split_off_draws(Rewrite *rewrite, Plan *plan);

#endif
