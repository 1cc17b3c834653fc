/* This process's connection to the engine that it leases: a socket and an arena, both kept between statements. */
#ifndef KAPPA_LINK_H
#define KAPPA_LINK_H

#include "protocol/messages.h"

/* As a deadline: wait without limit, but take interrupts. With any other deadline a call never throws. */
#define INTERRUPTIBLY 0
#define MILLISECONDS(n) ((int64)(n)*1000000)
#define NO_BUFFER (-1)

/* link.c. When the engine goes, these tell replies_lost and return; none raises an error for it. */
void link_connect(void);
bool link_is_up(void);
void link_retire(void);
void link_check(void);
void link_send(const KappaMessage *message, const void *payload, int64 deadline);
void link_set_sending(bool is_sending);
bool link_receive(void);
void link_skip_payload(void);
void link_expect_reply(void);
void link_wait(int64 deadline);
void link_nap(void);

/* arena.c */
extern KappaControl *arena_control;

bool arena_map(int fd);
void arena_unmap(void);
int arena_take_buffer(int64 bytes);
char *arena_buffer(int buffer);
void arena_free_buffer(int buffer);
void arena_explain_end(KappaStatus *status);

/* replies.c, which the link calls; none throws. Without a place for it, a message's payload is dropped. */
bool replies_make_room(const KappaMessage *message, char **place);
void replies_accept(const KappaMessage *message);
void replies_lost(const KappaStatus *why);

/* errors.c */
void report_failure(const char *name, const KappaStatus *status, const char *detail, int64 detail_bytes)
    __attribute__((noreturn));
void report_printed(const char *text, int64 bytes);

#endif
