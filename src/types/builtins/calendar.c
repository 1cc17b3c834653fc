#include "postgres.h"

#include "types/builtins/table.h"

const BuiltinTable calendar_builtins = {NULL, 0, "sql/fields", .needs_fallback = true};
