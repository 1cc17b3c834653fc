/* Reads the logs of g++ and NVRTC. */
#ifndef KAPPA_COMPILE_LOG_H
#define KAPPA_COMPILE_LOG_H

#include "functions/function.h"

/* One error or warning, at the user's nearest line. */
typedef struct Diagnostic {
    const char *label; /* of the function or module; NULL if the log names no line of the user's */
    int line;
    const char *message; /* NULL if the log has no error */
    const char *hint;    /* NULL if kappa has nothing to add */
    int sqlstate;
} Diagnostic;

/* compile_log.c */
Diagnostic log_first_error(const char *log);
char *log_without_warnings(const char *log);
List *log_warnings(const char *log);

/* compile_hints.c */
const char *hint_for_diagnostic(const char *message);

/* compile_warnings.c */
void report_compile_warnings(const KappaFunction *function, const char *log);

#endif
