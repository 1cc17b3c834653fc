/*
 * Takes out of the device's text the plain functions and variables that only a host body uses. Under nvcc they would be
 * host code, but NVRTC compiles whatever it sees for the device, and so refuses `int cells = side * side;`.
 */
#include "functions/cuda/scanner/tokens.h"

#define BUCKETS 4096
#define DEVICE_WORDS "__global__ __device__ __constant__ __shared__ __managed__"
#define TYPE_WORDS "struct class union enum"
/* Device code may need these without naming them. Templates and `for (x : range)` call the last four. */
#define ALWAYS_KEPT TYPE_WORDS " typedef using namespace extern template operator static_assert begin end get swap"

/* A declaration outside any other, or a #define. */
typedef struct Definition {
    Token *first;
    Token *last;
    bool is_macro;
    bool is_needed;
    struct Definition *next;
    struct Definition *next_unread;
} Definition;

typedef struct Name {
    const Token *word;
    Definition *definition;
    struct Name *next;
} Name;

typedef struct Index {
    Scan *scan;
    Definition *definitions;
    Definition *unread; /* needed, but what they need in turn is not known yet */
    Name *names[BUCKETS];
} Index;

static Name **bucket_for(Index *index, const Token *word) {
    unsigned hash = 0;

    for (int i = 0; i < word->length; i++)
        hash = hash * 31 + (unsigned char)word->text[i];
    return &index->names[hash % BUCKETS];
}

static bool is_named(const Name *name, const Token *word) {
    return name->word->length == word->length && memcmp(name->word->text, word->text, word->length) == 0;
}

static Definition *add_definition(Index *index, Token *first) {
    Definition *definition = index->scan->callbacks->allocate(sizeof(Definition));

    *definition = (Definition){.first = first, .next = index->definitions};
    return index->definitions = definition;
}

static void add_name(Index *index, const Token *word, Definition *definition) {
    Name **bucket = bucket_for(index, word);
    Name *name = index->scan->callbacks->allocate(sizeof(Name));

    *name = (Name){word, definition, *bucket};
    *bucket = name;
}

static bool is_macro(Index *index, const Token *word) {
    for (const Name *name = *bucket_for(index, word); name; name = name->next)
        if (name->definition->is_macro && is_named(name, word))
            return true;
    return false;
}

static void need(Index *index, Definition *definition) {
    if (definition->is_needed)
        return;
    definition->is_needed = true;
    definition->next_unread = index->unread;
    index->unread = definition;
}

/* Names that are settled leave the index, so that each is looked at once. */
static void need_named(Index *index, const Token *word) {
    for (Name **link = bucket_for(index, word), *name; (name = *link);) {
        if (is_named(name, word)) {
            need(index, name->definition);
            *link = name->next;
        } else {
            link = &name->next;
        }
    }
}

/* Returns false if a macro makes names with ##, since the scanner cannot tell which. */
static bool read_directives(Index *index, Token *first, const Token *stop) {
    for (Token *token = first; token != stop; token = token->following) {
        if (!is_directive(token, "define") || !token_is_word(token->next->next))
            continue;
        add_definition(index, token->next->next)->is_macro = true;
        add_name(index, token->next->next, index->definitions);
        for (const Token *part = token->next; part; part = part->next)
            if (token_is(part, "##") || (token_is(part, "#") && token_is(part->next, "#")))
                return false;
    }
    return true;
}

/* Returns its last token, or NULL if its brackets do not pair, as when each branch of an #if opens one. */
static Token *read_declaration(Index *index, Token *first) {
    Definition *definition = add_definition(index, first);
    bool ends_with_block = false;
    bool has_name = false;
    bool in_value = false;
    int angles = 0;

    for (Token *token = first; token; token = group_end(token)->next) {
        if (token_in(token, ") ] }") || (token_in(token, "( [ {") && !token->match))
            return NULL;
        if (token_is(token, ";") || (token_is(token, "{") && ends_with_block && !in_value)) {
            if (!has_name)
                need(index, definition);
            return definition->last = group_end(token);
        }
        if (in_value) {
            in_value = !token_is(token, ",");
            continue;
        }
        if (token_is(token, "operator")) {
            while (token->next && !token_in(token->next, "( ;"))
                token = token->next;
            need(index, definition);
            continue;
        }
        if (token_in(token, ALWAYS_KEPT) || (token_is_word(token) && is_macro(index, token)))
            need(index, definition);
        angles += token_is(token, "<") - (angles > 0 && token_is(token, ">"));
        in_value = angles == 0 && token_is(token, "=");
        ends_with_block |= token_in(token, "( namespace") || token->kind == TOKEN_STRING;
        if (angles == 0 && token_is_word(token) && token_in(token->next, "= ( [ { , ;")) {
            add_name(index, token, definition);
            has_name = true;
        }
    }
    return NULL;
}

/* The host's code reaches a variable on the device through kappa::symbol(v). */
static void need_symbols(Index *index, const Token *code) {
    for (const Token *token = code; token; token = token->next)
        if (token_is(token, "symbol") && token_is(token->next, "(") && token->next->match)
            for (const Token *inner = token->next; inner && inner != token->next->match; inner = inner->next)
                need_named(index, inner);
}

static const Token *after(const Definition *definition) {
    return definition->last ? definition->last->next : NULL;
}

static void hide_from_device(Definition *definition) {
    for (Token *token = definition->first; token != definition->last; token = token->following)
        if (is_directive(token, "pragma"))
            tokens_blank(token, NULL, DEVICE);
    tokens_blank(definition->first, definition->last, DEVICE);
}

/* `code` is the chain of the tokens from `first` to `stop`, and `body` that of the host body. Runs after other edits.
 */
void hide_host_declarations(Scan *scan, Token *first, const Token *stop, Token *code, const Token *body) {
    Index *index = scan->callbacks->allocate(sizeof(Index));

    index->scan = scan;
    if (scan->has_own_header || !read_directives(index, first, stop))
        return;
    for (Token *token = code; token; token = token->next) {
        const Token *start = token;

        if (!(token = read_declaration(index, token)))
            return;
        for (; start != token; start = start->next)
            if (token_in(start, DEVICE_WORDS))
                need(index, index->definitions);
    }
    need_symbols(index, code);
    need_symbols(index, body);
    for (Definition *definition; (definition = index->unread);) {
        index->unread = definition->next_unread;
        for (const Token *token = definition->first; token != after(definition); token = token->next)
            if (token_is_word(token))
                need_named(index, token);
    }
    for (Definition *definition = index->definitions; definition; definition = definition->next)
        if (!definition->is_needed && !definition->is_macro)
            hide_from_device(definition);
}
