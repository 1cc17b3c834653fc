/* One backend's socket. Sending never blocks: what does not fit is queued for the connection's own thread. */
#ifndef KAPPA_ENGINE_CONNECTION_H
#define KAPPA_ENGINE_CONNECTION_H

#include "engine/util.h"

typedef struct Connection Connection;
typedef enum { RECEIVED, LONG_IDLE, HUNG_UP } Receipt;

Connection *connection_open(int fd);
void connection_greet(Connection *connection);
void connection_free_buffers(const Connection *connection);
Connection *connection_hold(Connection *connection);
void connection_release(Connection *connection);

Receipt connection_receive(Connection *connection, KappaMessage *message, char **payload);
/* What came with the last message, or -1. It is closed before the next is awaited. */
int connection_descriptor(const Connection *connection);
/* Takes over the descriptor, which goes with the next bytes that are sent. */
void connection_attach(Connection *connection, int fd);
void connection_send(Connection *connection, KappaMessage message, const void *first, size_t first_bytes,
                     const void *second, size_t second_bytes);
/* The same by way of a file in memory, where a sleeping backend still finds the payload after the engine has ended. */
void connection_deposit(Connection *connection, KappaMessage message, const void *payload, size_t bytes);
void connection_send_failure(Connection *connection, uint64_t run, int64_t job, const Failure *why);
void connection_wait_for_room(Connection *connection, const bool *give_up);
void connection_wake_waiters(Connection *connection);

#endif
