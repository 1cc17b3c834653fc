#include "engine/device/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

#define UNDEFINED "undefined symbol: "

struct Library {
    void *handle;
    int fd;
    char path[32];
};

static void fail_undefined(const char *name) {
    static const char *const vendor_libraries[] = {"cublas", "cusparse", "cufft"};

    for (size_t i = 0; i < LENGTH(vendor_libraries); i++)
        if (strncmp(name, vendor_libraries[i], strlen(vendor_libraries[i])) == 0)
            fail(SQLSTATE_COMPILE, "%s is declared and used, but not defined: add #pragma kappa link(%s)", name,
                 vendor_libraries[i]);
    fail(SQLSTATE_COMPILE, "%s is declared and used, but not defined", name);
}

/* Each load is a file of its own, so it has its own statics. */
Library *library_load(const Bytes *image) {
    Library *library = allocate(sizeof(Library));
    const char *problem;
    const char *name;

    library->fd = memory_file(image->data, image->size);
    snprintf(library->path, sizeof(library->path), "/proc/self/fd/%d", library->fd);
    library->handle = dlopen(library->path, RTLD_NOW | RTLD_LOCAL);
    if (library->handle)
        return library;
    problem = dlerror();
    if ((name = strstr(problem, UNDEFINED)))
        fail_undefined(name + strlen(UNDEFINED));
    else
        fail(SQLSTATE_SYSTEM, "could not load compiled code: %s", problem);
    close(library->fd);
    free(library);
    return NULL;
}

void *library_symbol(Library *library, const char *name) {
    void *symbol = dlsym(library->handle, name);

    if (!symbol)
        fail(SQLSTATE_SYSTEM, "compiled code lacks the symbol %s", name);
    return symbol;
}

char *library_base(Library *library) {
    struct link_map *map;

    dlinfo(library->handle, RTLD_DI_LINKMAP, &map);
    return (char *)map->l_addr;
}

void library_unload(Library *library) {
    void *survivor;

    /* OpenMP's idle threads outlive the body that started them, so their code must stay. */
    dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    dlclose(library->handle);
    /* The loader knows objects by path, so one that refuses to go must keep its descriptor's number. */
    survivor = dlopen(library->path, RTLD_NOW | RTLD_NOLOAD);
    if (survivor)
        dlclose(survivor);
    else
        close(library->fd);
    free(library);
}
