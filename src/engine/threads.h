/* A thread keeps the stacks and the small free blocks that its work has needed, so one that is idle ends. */
#ifndef KAPPA_ENGINE_THREADS_H
#define KAPPA_ENGINE_THREADS_H

#include "engine/util.h"

#define IDLE_THREAD_SECONDS 2

void threads_prepare_heaps(void);
/* Gives all of malloc's free memory back to the system. */
void threads_trim_heaps(void);
int64_t threads_ended(void);
void start_thread(void *(*main)(void *), void *argument);
/* False once the thread has been idle for so long that it should end. */
bool idle_wait(pthread_cond_t *condition, pthread_mutex_t *lock);

#endif
