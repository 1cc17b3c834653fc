#include "postgres.h"

#include "types/builtins/table.h"

const BuiltinTable text_builtins = {NULL, 0, "sql/text", .needs_fallback = true};
