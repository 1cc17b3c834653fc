/* The host's stand-in for a kernel: the same signature, with a body that records its arguments. */
#include "functions/cuda/scanner/tokens.h"

/* Words that are part of a parameter's type without being one. */
#define TYPE_QUALIFIERS "const volatile struct class enum union typename __restrict __restrict__ __grid_constant__"
#define TYPE_KEYWORDS "void bool char short int long signed unsigned float double auto __int128"

/* The last token of the parameter that starts at `first`, before any default value. Sets where the next one starts. */
static Token *parameter_end(Token *first, const Token *close, Token **next) {
    Token *last = NULL;
    Token *token = first;
    bool in_default = false;
    int angles = 0;

    for (; token && token != close && (angles > 0 || !token_is(token, ",")); token = group_end(token)->next) {
        in_default |= angles == 0 && token_is(token, "=");
        if (token_is(token, "<") && (!in_default || !token->space))
            angles++;
        else if (token_is(token, ">") && angles > 0)
            angles--;
        if (!in_default)
            last = group_end(token);
    }
    *next = token && token != close ? token->next : NULL;
    return last;
}

/* The token that is the parameter's name, or that the name would follow. */
static Token *name_position(Token *first, Token *last) {
    Token *position = first;
    int angles = 0;

    for (Token *token = first; token && token != last->next; token = group_end(token)->next) {
        angles += token_is(token, "<") - token_is(token, ">");
        if (angles == 0 && token_is(token, "["))
            break;
        /* A pointer to a function or to an array has its name in parentheses. */
        if (angles == 0 && token_is(token, "(") && token->match && token_in(token->next, "* &") &&
            !token_is(token->previous, "decltype"))
            return token->match->previous;
        position = group_end(token);
    }
    return position;
}

/* Whether a word is a name, which it can be only after a type. */
static bool is_parameter_name(const Token *first, const Token *word) {
    if (!token_is_word(word) || token_in(word, TYPE_QUALIFIERS " " TYPE_KEYWORDS) || token_is(word->previous, "::"))
        return false;
    for (const Token *token = first; token && token != word; token = token->next)
        if (!token_in(token, TYPE_QUALIFIERS))
            return true;
    return false;
}

/* The engine finds each instantiated kernel by the symbol of its static variable. */
void replace_kernel_body(Scan *scan, Token *parameters, Token *body) {
    const char *start = "{ static void *kappa_kernel_slot; kappa::record_launch(&kappa_kernel_slot";
    Text text = {0};
    Token *next = parameters->next;

    text_add(scan, &text, start, strlen(start));
    for (int number = 1; next; number++) {
        Token *first = next;
        Token *last = parameter_end(first, parameters->match, &next);
        Token *position;
        const char *name;

        if (!last || (first == last && token_is(first, "void")))
            continue;
        position = name_position(first, last);
        if (is_parameter_name(first, position)) {
            name = scan_format(scan, " %s%s", token_text(scan, position),
                               token_is(position->previous, "...") ? "..." : "");
        } else {
            name = scan_format(scan, " kappa_parameter_%d", number);
            token_append(scan, position, HOST, name);
            if (token_is(position, "..."))
                name = scan_format(scan, "%s...", name);
        }
        text_add(scan, &text, ",", 1);
        text_add(scan, &text, name, strlen(name));
    }
    token_replace(body, HOST, scan_format(scan, "%s); }", text.data));
}
