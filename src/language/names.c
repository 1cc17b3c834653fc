/* SQL names in generated code. */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "language/names.h"
#include "language/scanner/scanner.h"

#define KEYWORDS                                                                                                       \
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "     \
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "      \
    "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline "    \
    "int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "  \
    "reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template "    \
    "this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile "      \
    "wchar_t while xor xor_eq"
#define MACROS                                                                                                         \
    "NULL EOF NAN INFINITY HUGE_VAL BUFSIZ CHAR_BIT INT_MIN INT_MAX UINT_MAX LONG_MIN LONG_MAX SIZE_MAX RAND_MAX "     \
    "FLT_MIN FLT_MAX FLT_EPSILON DBL_MIN DBL_MAX DBL_EPSILON M_E M_PI assert errno offsetof stdin stdout stderr"
#define CUDA_NAMES                                                                                                     \
    "threadIdx blockIdx blockDim gridDim warpSize dim3 size_t int8_t int16_t int32_t int64_t uint8_t uint16_t "        \
    "uint32_t uint64_t"
#define KAPPA_NAMES                                                                                                    \
    "rows result emit emit_columns pass first_chunk last_chunk chunk_offset team_size kappa kappa_* KAPPA_*"

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* One character for each of the name's: itself if it is an ASCII letter or digit, and otherwise _. */
char *label_for(const char *name) {
    char *label = palloc0(strlen(name) + 1);

    for (char *end = label; *name; name += pg_encoding_mblen_bounded(GetDatabaseEncoding(), name))
        *end++ = is_digit(*name) || (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') ? *name : '_';
    return label;
}

char *identifier_for(const char *name) {
    char *identifier = label_for(name);

    if (is_digit(*identifier))
        return psprintf("_%s", identifier);
    if (word_is_listed(identifier, strlen(identifier), KEYWORDS " " MACROS " " CUDA_NAMES " " KAPPA_NAMES))
        return psprintf("%s_", identifier);
    return identifier;
}

void require_distinct_identifiers(List *values) {
    for (int i = 1; i < list_length(values); i++) {
        const KappaValue *value = list_nth(values, i);

        for (int j = 0; j < i; j++) {
            const KappaValue *earlier = list_nth(values, j);

            if (strcmp(value->identifier, earlier->identifier) == 0 && strcmp(value->name, earlier->name) != 0)
                ereport(
                    ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
                    errmsg("\"%s\" and \"%s\" are both named %s in C++", earlier->name, value->name, value->identifier),
                    errhint("Rename one of them."));
        }
    }
}
