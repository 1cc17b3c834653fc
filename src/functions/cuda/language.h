/* Recognising the language cuda, in whichever database and under whichever OID. */
#ifndef KAPPA_LANGUAGE_H
#define KAPPA_LANGUAGE_H

bool function_is_cuda(Oid oid);

#endif
