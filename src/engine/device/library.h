/* Shared objects loaded from memory. */
#ifndef KAPPA_ENGINE_LIBRARY_H
#define KAPPA_ENGINE_LIBRARY_H

#include "engine/util.h"

typedef struct Library Library;

Library *library_load(const Bytes *image);
void *library_symbol(Library *library, const char *name);
char *library_base(Library *library);
void library_unload(Library *library);

#endif
