/* Finding out whether something fails, without failing the statement. */
#ifndef KAPPA_ROLLBACK_H
#define KAPPA_ROLLBACK_H

/* Runs `action` in a subtransaction that is then rolled back, and returns its error or NULL. Not in parallel mode. */
ErrorData *try_and_roll_back(void (*action)(void *), void *argument);

#endif
