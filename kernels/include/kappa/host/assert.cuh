// Included again before the body, because a source's own <assert.h> would have assert end the engine.
#include "kappa/host/errors.cuh"

#undef assert
#define assert(...)                                                                                                    \
    ((__VA_ARGS__) ? (void)0 : kappa::detail::fail("P0004", "assertion failed: " #__VA_ARGS__, __FILE__, __LINE__))
