/* What one expression changes and another sees, so that their order matters. */
#ifndef KAPPA_EFFECTS_H
#define KAPPA_EFFECTS_H

#include "nodes/plannodes.h"

enum {
    STATE_RANDOM = 1 << 0,           /* the place in random()'s sequence */
    STATE_OWN_SETTINGS = 1 << 1,     /* what current_setting() returns */
    STATE_BUILT_IN_SETTINGS = 1 << 2 /* what a stable built-in depends on, such as the time zone */
};

#define ALL_SETTINGS (STATE_OWN_SETTINGS | STATE_BUILT_IN_SETTINGS)

typedef struct Effects {
    int reads;
    int writes;
} Effects;

Effects expression_effects(const Node *node, const PlannedStmt *statement);
/* Of what the plan does between its first row and its last. */
Effects plan_effects(Plan *plan, const PlannedStmt *statement);

#endif
