/* Preloaded, it holds up an engine's thread that has just sent an error, as a busy machine may. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/messages.h"

static _Thread_local bool has_sent_error;

ssize_t sendmsg(int socket, const struct msghdr *packet, int flags) {
    __typeof__(sendmsg) *real = dlsym(RTLD_NEXT, "sendmsg");
    const KappaMessage *message = packet->msg_iov[0].iov_base;

    has_sent_error |= strcmp(program_invocation_short_name, "kappa-engine") == 0 &&
                      packet->msg_iov[0].iov_len >= sizeof(*message) && message->type == KAPPA_ERROR;
    return real(socket, packet, flags);
}

int pthread_mutex_unlock(pthread_mutex_t *lock) {
    static __typeof__(pthread_mutex_unlock) *real;
    int result;

    real = real ? real : dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    result = real(lock);
    if (has_sent_error)
        sleep(1);
    has_sent_error = false;
    return result;
}
