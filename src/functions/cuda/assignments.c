/*
 * C++ reads NULL as 0, and narrows a number in an assignment without a check. So NULL becomes nullptr, which is still
 * a null pointer but no number, and the left side of an assignment to a result goes through kappa/assignments.cuh.
 * Only names tell a result from other variables here. That header leaves alone what turns out to be something else.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "functions/cuda/assignments.h"
#include "functions/cuda/scanner/tokens.h"

typedef struct Names {
    List *arguments;
    List *variables;  /* OUT parameters of a row or team body */
    List *containers; /* what may be one of kappa's arrays, columns or views */
} Names;

static bool is_named(const Token *token, List *names) {
    for (int i = 0; i < list_length(names); i++)
        if (token_is(token, list_nth(names, i)))
            return true;
    return false;
}

static bool is_host_call(const Token *token) {
    return token_is(token, "host") && token_is(token->previous, ".") && token_is(token->next, "(");
}

/* The x of `array<T> &x`. */
static Token *name_after_type(Token *type) {
    Token *token = type->next;

    for (int depth = 0; token && !token_in(token, "; { }"); token = token->next) {
        depth += token_is(token, "<") - token_is(token, ">");
        if (depth == 0)
            break;
    }
    do
        token = token ? token->next : NULL;
    while (token_in(token, "& const"));
    return token;
}

/* The x of `x = kappa::new_array` or `x = t.y.host`. */
static Token *name_before_value(Token *value) {
    while (token_in(value->previous, ". ::") && token_is_word(value->previous->previous))
        value = value->previous->previous;
    return token_is(value->previous, "=") ? value->previous->previous : NULL;
}

static void find_containers(Scan *scan, Token *code, Names *names) {
    for (Token *token = code; token; token = token->next) {
        const Token *name = NULL;

        if (token_in(token, "array column view column_view") && token_is(token->next, "<"))
            name = name_after_type(token);
        else if (token_is(token, "new_array") || is_host_call(token))
            name = name_before_value(token);
        if (token_is_word(name) && !is_named(name, names->containers))
            names->containers = lappend(names->containers, token_text(scan, name));
    }
}

/* Whether the statement around a comma is like `int a, b`. */
static bool is_in_declaration(const Token *token) {
    while (token->previous && !token_in(token->previous, "; { } (")) {
        token = token->previous;
        if (token_in(token, ") ]") && token->match)
            token = token->match;
    }
    return token_is_word(token) && !token_in(token, "if else do for while return") &&
           (token_is_word(token->next) || token_in(token->next, "* & < ::"));
}

static bool starts_expression(const Token *token) {
    return !token->previous || token_in(token->previous, "; { } ( ) : = ? else do return") ||
           (token_is(token->previous, ",") && !is_in_declaration(token->previous));
}

/* Braces need the real type on their left. */
static bool is_assignment(const Token *token) {
    if (token_in(token, "+ - * /"))
        token = token->next;
    return token_is(token, "=") && !token_is(token->next, "{");
}

static void wrap(Scan *scan, Token *first, Token *last, const char *wrapper) {
    token_replace(first, BOTH, psprintf("kappa::detail::%s(%s", wrapper, token_text(scan, first)));
    token_append(scan, last, BOTH, ")");
}

static void check_assignment(Scan *scan, Token *first, const Names *names) {
    Token *last = first;
    bool is_container;

    while (token_is(last->next, ".") && token_is_word(last->next->next))
        last = last->next->next;
    is_container = is_host_call(last) || (last == first && is_named(first, names->containers));
    if (is_host_call(last))
        last = group_end(last->next);
    if (is_container && token_in(last->next, "[ (") && is_assignment(group_end(last->next)->next)) {
        if (starts_expression(first))
            wrap(scan, first, last, "checked_elements");
    } else if (is_named(first, names->variables) && is_assignment(last->next) && starts_expression(first)) {
        wrap(scan, first, last, "checked_variable");
    }
}

/* An argument that is not nullable can be compared with kappa::null, and with nullptr it could not. */
static const char *null_for(const Token *token, const Names *names) {
    const Token *other = token_in(token->previous, "== !=") ? token->previous->previous
                         : token_in(token->next, "== !=")   ? token->next->next
                                                            : NULL;

    return is_named(other, names->arguments) ? "kappa::null_t()" : "nullptr";
}

static char *rewrite(const char *text, Names names, MemoryContext context) {
    static const ScanCallbacks callbacks = {.allocate = palloc0};
    Scan scan = {.callbacks = &callbacks};
    Token *first = tokenize(&scan, &(ScanSource){.text = text});
    const Token *directive = NULL; /* the latest since the statement began */

    names.containers = list_copy(names.containers);
    find_containers(&scan, chain_code(&scan, first, NULL), &names);
    for (Token *token = first; token; token = token->following) {
        if (token->kind == TOKEN_DIRECTIVE || token_in(token, "; {"))
            directive = token->kind == TOKEN_DIRECTIVE ? token : NULL;
        if (token_is(token, "NULL") && !token_in(token->previous, "define undef ifdef ifndef defined"))
            token_replace(token, BOTH, null_for(token, &names));
        /* OpenMP's atomics need a plain assignment. */
        else if (token_is_word(token) && !token_is(token->previous, ".") &&
                 !(directive && is_directive(directive, "pragma") && token_is(directive->next->next, "omp") &&
                   token_is(directive->next->next->next, "atomic")))
            check_assignment(&scan, token, &names);
    }
    return MemoryContextStrdup(context, tokens_render(&scan, "", first, NULL, DEVICE));
}

static List *identifiers_of(List *values) {
    List *identifiers = NIL;

    for (int i = 0; i < list_length(values); i++) {
        const KappaValue *value = list_nth(values, i);

        identifiers = lappend(identifiers, unconstify(char *, value->alias ? value->alias : value->identifier));
    }
    return identifiers;
}

void rewrite_assignments(KappaFunction *function) {
    MemoryContext scratch = AllocSetContextCreate(function->context, "kappa assignments", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(scratch);
    List *results = function->is_table || function->body == KAPPA_HOST ? NIL : identifiers_of(function->results);
    Names in_body = {identifiers_of(function->arguments), function->has_out_variables ? results : NIL, results};

    function->device_declarations = rewrite(function->device_declarations, (Names){0}, function->context);
    function->host_declarations = rewrite(function->host_declarations, (Names){0}, function->context);
    function->body_text = rewrite(function->body_text, in_body, function->context);
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(scratch);
}
