/* Every end of an engine but SIGKILL comes here, and leaves its reason in the arena. Most of it runs in a handler. */
#include <assert.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "engine/device/device.h"
#include "engine/server/blame.h"
#include "engine/server/console.h"
#include "engine/server/crash.h"
#include "engine/server/limits.h"

#define REAP_PATIENCE_MS 1000
/* Frames are probed a page at a time, so an overflow faults close to the stack pointer. */
#define STACK_REACH 65536

static _Thread_local int64_t failed_statement = -1;
static _Thread_local bool is_in_nvrtc;

/* Only the first reason counts. */
static void leave_words(KappaStatus status) {
    static bool has_spoken;

    if (!control || __atomic_test_and_set(&has_spoken, __ATOMIC_SEQ_CST))
        return;
    if (!status.function[0])
        blame_name_suspects(&status, true);
    status.is_set = 1;
    control->last_words = status;
    STORE(control->is_broken, 1);
}

/* As a subreaper, the engine is the last of its process group to go. */
static void end_compilers(void) {
    for (int waited_ms = 0; waited_ms < REAP_PATIENCE_MS && getpgrp() == getpid();) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);

        if (pid < 0)
            break;
        if (pid == 0) {
            kill(0, SIGTERM);
            usleep(1000);
            waited_ms++;
        }
    }
}

/* Always status 0: where the postmaster adopts orphans, any other restarts the server. */
__attribute__((noreturn)) static void leave(KappaStatus status) {
    static bool is_leaving;
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    if (__atomic_test_and_set(&is_leaving, __ATOMIC_SEQ_CST))
        for (;;)
            pause();
    leave_words(status);
    end_compilers();
    _exit(0);
}

static KappaStatus make_status(const char *sqlstate, const char *format, va_list arguments) {
    KappaStatus status = {0};

    snprintf(status.sqlstate, sizeof(status.sqlstate), "%s", sqlstate);
    vsnprintf(status.message, sizeof(status.message), format, arguments);
    return status;
}

/* Has the engine replaced before anybody else is lent it. */
void engine_condemn(const char *sqlstate, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    leave_words(make_status(sqlstate, format, arguments));
    va_end(arguments);
}

/* Fails every open run with this error, for when users' code cannot be stopped in any other way. */
void engine_end(const char *sqlstate, const char *format, ...) {
    KappaStatus status;
    va_list arguments;

    va_start(arguments, format);
    status = make_status(sqlstate, format, arguments);
    va_end(arguments);
    leave(status);
}

/* The C and C++ libraries, OpenMP and the CPU device all print their reason before they give up. */
__attribute__((noreturn)) static void end_with_console(const char *what) {
    char printed[400];

    console_tail(printed, sizeof(printed));
    engine_end(SQLSTATE_FAULT, "%s%s%s", what, *printed ? ": " : "", printed);
}

/* A raise that cannot unwind out of an OpenMP region or a thread ends in abort(), on the thread that raised it. */
void crash_note_failure(void) {
    failed_statement = limits_statement_number();
}

/* NVRTC runs inside the engine, and its crash is not that of the code which it compiles. */
void crash_note_nvrtc(bool is_running) {
    is_in_nvrtc = is_running;
}

static bool is_stack_overflow(const siginfo_t *info, const ucontext_t *context) {
#if defined(__x86_64__)
    uintptr_t stack = (uintptr_t)context->uc_mcontext.gregs[REG_RSP];
#elif defined(__aarch64__)
    uintptr_t stack = context->uc_mcontext.sp;
#else
    uintptr_t stack = UINTPTR_MAX / 2;
#endif
    return (uintptr_t)info->si_addr - stack + STACK_REACH < (uintptr_t)2 * STACK_REACH;
}

static void handle_signal(int number, siginfo_t *info, void *context) {
    if (number == SIGTERM)
        engine_end(SQLSTATE_FAULT, "the engine was ended");
    if (is_in_nvrtc && number == SIGSEGV)
        engine_end(SQLSTATE_SYSTEM, "NVRTC crashed: nest the code less deeply, or try a newer CUDA toolkit");
    if (number == SIGABRT && failure.status.is_set && failed_statement == limits_statement_number())
        leave(failure.status);
    if (number == SIGABRT)
        end_with_console("the engine aborted");
    if (number == SIGSEGV && is_stack_overflow(info, context))
        engine_end(SQLSTATE_FAULT, "a thread overflowed its stack");
    /* In a header's code, where the scanner has put no check. The trap is the same for the lowest integer over -1. */
    if (number == SIGFPE && info->si_code == FPE_INTDIV)
        engine_end("22012", "division by zero\nTest the divisor first.");
    engine_end(SQLSTATE_FAULT, "the engine crashed with signal %d (%s)", number, sigdescr_np(number));
}

/* Takes the C library's place, for host code that has included <assert.h> itself. Users' lines have a plain label. */
void __assert_fail(const char *condition, const char *file, unsigned line, const char *function) {
    KappaStatus status = {.sqlstate = "P0004"};

    (void)function;
    snprintf(status.message, sizeof(status.message), "assertion failed: %s", condition);
    if (!strpbrk(file, "./<")) {
        snprintf(status.function, sizeof(status.function), "%s", file);
        status.line = (int32_t)line;
    }
    leave(status);
}

/* The C library's would run destructors under the other threads, and is not safe for two threads to call at once. */
void exit(int status) {
    (void)status;
    end_with_console("a body called exit()");
}

void crash_prepare(void) {
    static const int signals[] = {SIGTERM, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    struct sigaction action = {.sa_sigaction = handle_signal, .sa_flags = SA_ONSTACK | SA_SIGINFO};
    const char *supervisor = getenv(KAPPA_SUPERVISOR_VARIABLE);

    for (size_t i = 0; i < LENGTH(signals); i++)
        sigaction(signals[i], &action, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    /* The supervisor may have died before that was asked for. */
    if (supervisor && strtol(supervisor, NULL, 10) != getppid())
        _exit(0);
}
