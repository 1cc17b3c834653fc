/* Puts the checks of kappa/division.cuh after each / and %. The compiler drops those that are not on integers. */
#include "functions/cuda/scanner/tokens.h"

#define CHECKS_OFF "#undef KAPPA_DIVISOR\n#define KAPPA_DIVISOR\n"
#define CHECKS_ON "#undef KAPPA_DIVISOR\n#define KAPPA_DIVISOR KAPPA_CHECKED_DIVISOR\n"

static bool is_bit_field(const Token *name) {
    const Token *width = token_is(name->next, ":") ? name->next->next : NULL;

    return token_is_word(name) && width && (width->kind == TOKEN_NUMBER || token_is_word(width)) &&
           token_in(width->next, "; , =") && (token_is_word(name->previous) || token_is(name->previous, ",")) &&
           !token_in(name->previous, "struct class enum case") && !token_in(name, "default public protected private");
}

static bool has_quoting_operator(const Token *token) {
    while (token && !token_is(token, "#"))
        token = token->next;
    return token != NULL;
}

void prepare_divisions(Scan *scan, const Token *first) {
    scan_add_item(scan, &scan->quoting_macros, "assert", 0);
    for (const Token *token = first; token; token = token->following) {
        scan->has_packed_fields |= token_in(token, "packed __packed__") && token_in(token->previous, "( , ::");
        if (is_bit_field(token))
            scan_add_item(scan, &scan->bit_fields, token_text(scan, token), token->line);
        else if (is_directive(token, "define") && has_quoting_operator(token->next))
            scan_add_item(scan, &scan->quoting_macros, token_text(scan, token->next->next), token->line);
    }
}

/* The divisor's first token. NULL where the operator is declared, folds a pack, or is a macro's argument. */
static const Token *divisor_of(const Token *sign) {
    const Token *divisor = token_is(sign->next, "=") ? sign->next->next : sign->next;

    if (!token_in(sign, "/ %") || !divisor || token_in(sign->previous, "operator ( , < ... ##"))
        return NULL;
    return divisor->kind != TOKEN_PUNCTUATOR || token_in(divisor, "( + - * ! ~ ::") ? divisor : NULL;
}

/* `a / 2` needs no check. In `a /= 2 - b`, the divisor goes on after the number. */
static bool is_safe_number(const Token *sign, const Token *divisor) {
    bool is_whole =
        sign->following == divisor || (sign->following->following == divisor && divisor->following == divisor->next &&
                                       token_in(divisor->next, "; )"));

    return divisor->kind == TOKEN_NUMBER && is_whole && (int)strcspn(divisor->text, "123456789") < divisor->length;
}

static bool ends_in_bit_field(const Scan *scan, const Token *last) {
    while (token_in(last, ") + -"))
        last = last->previous;
    return token_among(last, scan->bit_fields);
}

static bool leads_to_bit_field(const Scan *scan, const Token *token) {
    for (; token_is_word(token) || token_in(token, "( ) [ . -> * + -"); token = token->next) {
        if (token_among(token, scan->bit_fields))
            return true;
        if (token_is(token, "[") && token->match)
            token = token->match;
        if (token_in(token->next, "* + -") && !token_in(token, "( * + -"))
            break;
    }
    return false;
}

/*
 * A narrow unsigned bit-field is an int to C++'s own operators, but unsigned to a function. So `* 1` and `+` convert
 * it first. Not every class has these operators, which is why they go only where a bit-field may be.
 */
static void check_division(Scan *scan, Token *sign, const Token *divisor, bool in_macro) {
    bool is_unknown = in_macro && scan->bit_fields;
    bool divides_bits = ends_in_bit_field(scan, sign->previous);
    bool may_be_packed = scan->has_packed_fields && sign->previous && token_in(sign->previous->previous, ". ->");
    const char *plus = is_unknown || leads_to_bit_field(scan, divisor) ? " +" : "";

    if (divisor != sign->next)
        token_replace(
            sign->next, BOTH,
            scan_format(scan, "= kappa_%sdivisor() =%s ", divides_bits || may_be_packed ? "field_" : "", plus));
    else
        token_replace(
            sign, BOTH,
            scan_format(scan, "%s%c KAPPA_DIVISOR%s ", is_unknown || divides_bits ? " * 1 " : "", *sign->text, plus));
}

/* Leaves the argument of `assert` alone, whose text goes into the message. */
void check_divisions(Scan *scan, Token *chain) {
    bool in_macro = chain && chain->kind == TOKEN_DIRECTIVE;

    for (Token *token = chain; token; token = token->next) {
        const Token *divisor = divisor_of(token);

        if (token_is(token, "(") && token_among(token->previous, scan->quoting_macros)) {
            token = group_end(token);
        } else if (divisor && !is_safe_number(token, divisor)) {
            check_division(scan, token, divisor, in_macro);
            scan->macros_divide |= in_macro;
        }
    }
}

/* Makes KAPPA_DIVISOR empty while this use of a macro is expanded. Returns the last token of the use. */
static Token *uncheck_macro(Scan *scan, Token *name) {
    Token *last = token_is(name->next, "(") ? group_end(name->next) : name;

    token_replace(name, BOTH,
                  scan_format(scan, "\n" CHECKS_OFF "%s%s", line_directive(scan, name->source, name->line),
                              token_text(scan, name)));
    token_append(scan, last, BOTH,
                 scan_format(scan, "\n" CHECKS_ON "%s", line_directive(scan, last->source, last->line)));
    return last;
}

/*
 * For part of a signature. With a check in it, two declarations of a template would differ, and a kernel's name could
 * not be read back. The arguments of a macro that starts a declaration may be code, and so keep their checks.
 */
void uncheck_divisions(Scan *scan, Token *first, const Token *last) {
    if (token_is(first, "(") && token_among(first->previous, scan->result->macros))
        return;
    for (Token *token = first; token; token = token == last ? NULL : token->next) {
        if (token_in(token, "/ %")) {
            token_replace(token, BOTH, NULL);
        } else if (scan->macros_divide && token_in(token->previous, "( [ < , + - * / % == != <=") &&
                   token_among(token, scan->result->macros)) {
            const Token *end = uncheck_macro(scan, token);

            while (token != end && token != last)
                token = token->next;
        }
    }
}

/*
 * The preprocessor cannot evaluate a check, so KAPPA_DIVISOR is empty from an #if until one of its branches starts.
 * The caller adds the #line that must follow.
 */
void hide_checks_from_condition(Scan *scan, Token *directive) {
    if (is_directive(directive, "if ifdef ifndef"))
        token_replace(directive, BOTH,
                      scan_format(scan, CHECKS_OFF "%s#", line_directive(scan, directive->source, directive->line)));
    token_append(scan, directive->match, BOTH, CHECKS_ON);
}
