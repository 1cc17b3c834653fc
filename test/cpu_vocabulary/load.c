/* Stands in for the engine: a C program that loads compiled device code. Usage: load LIBRARY FUNCTION */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../kernels/cpu/include/kappa_cpu/blocks.h" /* must be valid C */

/* With REFUSE_MADVISE set, acts as a Linux without guard markers. */
int madvise(void *address, size_t length, int advice) {
    if (getenv("REFUSE_MADVISE") == NULL)
        return syscall(SYS_madvise, address, length, advice);
    errno = EINVAL;
    return -1;
}

int main(int argc, char **argv) {
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    void (*function)(void) = library ? (void (*)(void))dlsym(library, argv[2]) : NULL;

    if (function == NULL) {
        fprintf(stderr, "could not load the test: %s\n", argc == 3 ? dlerror() : "two arguments are needed");
        return 2;
    }
    function();
    return 0;
}
