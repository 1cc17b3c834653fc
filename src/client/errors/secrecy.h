/* Whether an error may show the values that a statement was working on. */
#ifndef KAPPA_SECRECY_H
#define KAPPA_SECRECY_H

/* Whether the session's role could have read, by itself, whatever the statements that are running may have read. */
bool role_may_see_all_values(void);

#endif
