#include "postgres.h"

#include "types/builtins/table.h"

const BuiltinTable numeric_builtins = {NULL, 0, "sql/numeric", .needs_fallback = true};
