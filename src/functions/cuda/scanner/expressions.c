/* Rewrites that apply wherever their tokens stand: in declarations, in the body or in a macro. */
#include "functions/cuda/scanner/tokens.h"

#define PRINTERS "printf vprintf fprintf vfprintf puts fputs putchar putc fputc fwrite perror cout cerr clog"

/* Whether the chain continues with these three tokens. */
static bool starts_with(const Token *token, const char *first, const char *second, const char *third) {
    return token_is(token, first) && token_is(token->next, second) && token_is(token->next->next, third);
}

/* kappa::symbol(x) also gets the name, by which the engine finds the device's copy of x. */
static void rewrite_symbol(Scan *scan, Token *open) {
    const Token *token = open->next;
    const char *name;

    while (token_is_word(token) || token_is(token, "::"))
        token = token->next;
    if (!token || token != open->match || token == open->next)
        scan_fail(scan, open, SCAN_SYNTAX, "kappa::symbol needs the name of a variable",
                  "Pass a __device__ or __constant__ variable itself, not an expression.");
    name = tokens_flatten(scan, open->next, open->match);
    scan_add_item(scan, &scan->result->symbols, name, open->line);
    token_replace(open->match, BOTH, scan_format(scan, ", \"%s\")", name));
}

/* The call records the kernel and its arguments, and what follows the comma launches them. */
static void rewrite_launch(Scan *scan, Token *open) {
    Token *configuration = open->next->next;
    Token *close = configuration;
    Token *arguments = NULL;
    const char *flat;

    for (; close && !token_in(close, "; ) }"); close = group_end(close)->next) {
        if (starts_with(close, ">", ">", ">") && token_is(close->next->next->next, "(")) {
            arguments = close->next->next->next;
            break;
        }
    }
    if (!arguments || !arguments->match || close == configuration)
        scan_fail(scan, open, SCAN_SYNTAX, "malformed kernel launch", "Write kernel<<<grid, block>>>(arguments).");
    flat = tokens_flatten(scan, configuration, close);
    tokens_blank(open, arguments->previous, BOTH);
    token_replace(arguments->match, BOTH,
                  scan_format(scan, "), kappa::launch_recorded(kappa::launch_site(__FILE__, __LINE__), %s)", flat));
}

/* On the CPU, `extern __shared__ T name[]` has to become a variable that points to the block's memory. */
static void rewrite_dynamic_shared(Scan *scan, Token *shared) {
    Token *keyword = token_is(shared->next, "extern") ? shared->next : shared->previous;
    bool needs_initializer = false;

    while (token_in(keyword, "volatile const __device__"))
        keyword = keyword->previous;
    if (!token_is(keyword, "extern"))
        return;
    for (Token *token = shared->next; token && !token_is(token, "__shared__"); token = group_end(token)->next) {
        if (token_is_word(token) && token_is(token->next, "[") && token_is(token->next->next, "]")) {
            token_replace(keyword, DEVICE, "KAPPA_EXTERN");
            token_replace(token, DEVICE, scan_format(scan, "KAPPA_DYNAMIC(%s)", token_text(scan, token)));
            tokens_blank(token->next, token->next->next, DEVICE);
            needs_initializer = true;
        }
        if (needs_initializer && (!group_end(token)->next || token_in(group_end(token)->next, ", ;"))) {
            token_append(scan, group_end(token), DEVICE, " KAPPA_DYNAMIC_INIT");
            needs_initializer = false;
        }
        if (token_is(token, ";"))
            return;
    }
}

/* `::name` means something else once the declarations are inside a namespace. */
static bool is_global_qualifier(const Token *token) {
    return token_is(token, "::") && (token->space || token_is(token->previous, "return") ||
                                     !(token_is_word(token->previous) || token_is(token->previous, ">")));
}

void rewrite_expressions(Scan *scan, Token *chain) {
    ScanResult *result = scan->result;

    for (Token *token = chain; token; token = token->next) {
        result->prints |= token_in(token, PRINTERS);
        result->allocates |= token_in(token, "new_array new_bytes");
        result->is_isolated |= is_global_qualifier(token);
        if (starts_with(token, "kappa", "::", "symbol") && token_is(token->next->next->next, "("))
            rewrite_symbol(scan, token->next->next->next);
        else if (token_is(token, "__shared__"))
            rewrite_dynamic_shared(scan, token);
        else if (token_in(token, "asm __asm __asm__"))
            token_replace(token, DEVICE, "KAPPA_ASM");
    }
    /* Launches go last, because each copies its configuration with the edits above. */
    for (Token *token = chain; token; token = token->next)
        if (token_is(token, "<<") && token_is(token->next, "<") && !token_is(token->previous, "operator"))
            rewrite_launch(scan, token);
}
