/* Reads the logs of g++ and NVRTC. */
#ifndef KAPPA_COMPILE_LOG_H
#define KAPPA_COMPILE_LOG_H

/* One error or warning, at the user's nearest line. */
typedef struct Diagnostic {
    const char *label; /* of the function or module; NULL if the log names no line of the user's */
    int line;
    const char *message; /* NULL if the log has no error */
    const char *hint;    /* NULL if kappa has nothing to add */
    int sqlstate;
} Diagnostic;

Diagnostic log_first_error(const char *log);

#endif
