/* Asks programs_unready from SQL, so that tests need not make the planner's costs come out one way or the other. */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "client/readiness.h"
#include "codegen/program.h"

PG_MODULE_MAGIC;
PG_FUNCTION_INFO_V1(unready);

/* Takes the source of a function with a row body, and whether to wait. */
Datum unready(PG_FUNCTION_ARGS) {
    KappaProgram program = {.device_source = text_to_cstring(PG_GETARG_TEXT_PP(0)),
                            .host_source = "",
                            .options = "--fmad=false\n",
                            .libraries = "",
                            .symbols = ""};
    const char *reason = programs_unready(list_make1(&program), false, PG_GETARG_BOOL(1));

    PG_RETURN_TEXT_P(cstring_to_text(reason ? reason : "ready"));
}
