/* Finds text that compiles without a word, and does not do what somebody who knows SQL would expect. */
#include <strings.h>

#include "functions/cuda/scanner/tokens.h"

/* Those of NVRTC and g++, and those that portable code has for other compilers and for editors. */
#define COMPILERS_PRAGMAS                                                                                              \
    "unroll nounroll nv_* diag_* hd_warning_disable omp acc once GCC STDC clang pack push_macro pop_macro message "    \
    "weak redefine_extname scalar_storage_order warning comment optimize intrinsic float_control fp_contract loop "    \
    "ivdep simd vector novector region endregion mark"
#define KAPPA_PRAGMAS "row team host input nullable uniform constant options link"

/* Signs that a statement works on bits or on threads' numbers. */
#define BIT_WORK "& | ~ << threadIdx blockIdx lane* tid hash* mask* __*"

static void add_slip(Scan *scan, const Token *at, SlipLevel level, const char *message, const char *hint) {
    ScanSlip *slip = scan->callbacks->allocate(sizeof(ScanSlip));

    /* The preprocessor may drop it. */
    if (level == SLIP_LIKELY && at->is_conditional)
        level = SLIP_POSSIBLE;
    *slip = (ScanSlip){level, {SCAN_SLIP, at->source, at->line, message, hint}, NULL};
    *(scan->last_slip ? &scan->last_slip->next : &scan->result->slips) = slip;
    scan->last_slip = slip;
}

static bool is_in_any_case(Scan *scan, const Token *word, const char *list) {
    char *text = token_is_word(word) ? token_text(scan, word) : NULL;

    for (char *c = text; c && *c; c++)
        if (*c >= 'A' && *c <= 'Z')
            *c += 'a' - 'A';
    return text && word_is_listed(text, word->length, list);
}

/* Compilers drop a pragma that they do not know. */
static void check_pragma(Scan *scan, const Token *directive) {
    const Token *name = directive->next->next;
    bool is_ours;

    if (!name || token_in(name, "kappa " COMPILERS_PRAGMAS))
        return;
    is_ours = is_in_any_case(scan, name, "kap* " KAPPA_PRAGMAS) || is_in_any_case(scan, name->next, KAPPA_PRAGMAS);
    add_slip(scan, directive, is_ours ? SLIP_CERTAIN : SLIP_LIKELY,
             scan_format(scan, "unknown pragma \"%s\"", tokens_flatten(scan, name, NULL)),
             is_ours ? "kappa's pragmas start with \"#pragma kappa\", in lower case, as in #pragma kappa team(64)."
                     : "Neither kappa nor the compilers know it. Correct it, or remove it.");
}

static void check_pragma_operator(Scan *scan, const Token *word) {
    const Token *text = token_is(word->next, "(") ? word->next->next : NULL;

    if (text && *text->text == '"' && strncasecmp(text->text + 1 + strspn(text->text + 1, " "), "kappa", 5) == 0)
        add_slip(scan, word, SLIP_CERTAIN, "_Pragma cannot give a kappa pragma",
                 "kappa reads its pragmas before the preprocessor runs. Write #pragma kappa on a line of its own.");
}

static bool is_decimal(const Token *token) {
    return token && token->kind == TOKEN_NUMBER && *token->text != '0' &&
           (int)strspn(token->text, "0123456789") == token->length;
}

/* && and || are two tokens each. */
static bool is_logical(const Token *token) {
    return token_in(token, "and or") ||
           (token_in(token, "& |") && (token_in(token->next, "& |") || token_in(token->previous, "& |")));
}

static bool shows_bit_work(const Token *token) {
    if (token->kind == TOKEN_NUMBER)
        return token->length > 1 && *token->text == '0' && strchr("xXbB", token->text[1]);
    if (token_is(token, "^"))
        return token_is(token->next, "=");
    if (token_is(token, ">"))
        return token_is(token->next, ">");
    return token_in(token, BIT_WORK) && !is_logical(token);
}

/* `x ^ 2` or `10 ^ n`. `x ^ 1` flips a bit. */
static bool looks_like_power(const Token *caret) {
    return token_is(caret, "^") && caret->previous && caret->next &&
           ((is_decimal(caret->next) && caret->next->length <= 2 && !token_is(caret->next, "1")) ||
            token_in(caret->previous, "2 10"));
}

/* Reads one statement. A subscript such as s[t ^ 2] is the way to a neighbour. */
static void check_powers(Scan *scan, const Token *token) {
    const Token *caret = NULL;
    bool is_bit_work = false;
    int subscripts = 0;

    for (;; token = token->next) {
        subscripts += token_is(token, "[") - token_is(token, "]");
        is_bit_work |= shows_bit_work(token);
        if (!caret && subscripts <= 0 && looks_like_power(token))
            caret = token;
        if (!token->next || token_in(token, "; { }"))
            break;
    }
    if (caret && !is_bit_work)
        add_slip(scan, caret, SLIP_POSSIBLE, "^ is exclusive or in C++, and not a power",
                 "For a power, write x * x or pow(x, 2). For exclusive or without this notice, write xor.");
}

/* The = in `x = ...`, `p.x = ...` or `a[i] = ...`. NULL for any other start, such as a declaration. */
static const Token *assignment_at(const Token *token) {
    if (token_is(token, "*") && !token_is(token->next, "this"))
        token = token->next;
    while (token_is_word(token)) {
        for (token = token->next; token_is(token, "[") && token->match;)
            token = token->match->next;
        if (!token_in(token, ". ->"))
            return token_is(token, "=") ? token : NULL;
        token = token->next;
    }
    return NULL;
}

/* Whether the value that starts here is a literal, up to the parenthesis or to a logical operator. */
static bool is_literal(const Token *token) {
    if (token_is(token, "-"))
        token = token->next;
    return token &&
           (token->kind == TOKEN_NUMBER || token->kind == TOKEN_STRING || token_in(token, "true false NULL nullptr")) &&
           (token_is(token->next, ")") || is_logical(token->next));
}

static bool is_condition(const Token *open) {
    const Token *before = open->previous;
    const Token *after = open->match->next;

    if (token_in(before, "if while assert ! not and or"))
        return true;
    return (!token_is_word(before) || token_is(before, "return")) &&
           (token_is(after, "?") || is_logical(before) || is_logical(after));
}

/* g++ warns of `if (x = y)`, but not after `return`. Real code has `while ((p = next(p)) && ...)`. */
static void check_assignment(Scan *scan, const Token *before) {
    const Token *sign = assignment_at(before->next);
    bool is_return = token_is(before, "return");
    bool is_useless;

    if (!sign || (!is_return && !before->match))
        return;
    is_useless = !is_return && is_condition(before) && is_literal(sign->next);
    if (is_useless || is_return || token_in(before->previous, "assert return"))
        add_slip(scan, sign, is_useless ? SLIP_LIKELY : SLIP_POSSIBLE, "= assigns in C++, and does not compare",
                 "To compare, write ==. To assign, use a statement of its own.");
}

void find_slips(Scan *scan, const Token *first) {
    for (const Token *token = first; token; token = token->following) {
        if (is_directive(token, "pragma"))
            check_pragma(scan, token);
        else if (token_is(token, "_Pragma"))
            check_pragma_operator(scan, token);
        else if (token_in(token, "( return"))
            check_assignment(scan, token);
        if (token->kind != TOKEN_END && (!token->previous || token_in(token->previous, "; { }")))
            check_powers(scan, token);
    }
}
