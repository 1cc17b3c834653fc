/* Keeps kappa.input out of columns. */
#ifndef KAPPA_UNSTORABLE_H
#define KAPPA_UNSTORABLE_H

void unstorable_init(void);

#endif
