/* Keeps kappa.input out of columns. */
#ifndef KAPPA_UNSTORABLE_H
#define KAPPA_UNSTORABLE_H

void guard_columns(Oid class, Oid object, int column, bool is_new);

#endif
