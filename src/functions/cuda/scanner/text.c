/* Strings, edits to tokens, and turning tokens back into text. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "functions/cuda/scanner/tokens.h"

bool word_is_listed(const char *word, size_t length, const char *list) {
    while (*list) {
        size_t size = strcspn(list, " ");
        bool is_prefix = size > 1 && list[size - 1] == '*';

        if (is_prefix ? length >= size - 1 && memcmp(word, list, size - 1) == 0
                      : length == size && memcmp(word, list, size) == 0)
            return true;
        list += size + (list[size] == ' ');
    }
    return false;
}

void text_add(Scan *scan, Text *text, const char *data, size_t length) {
    if (!text->data || text->length + length >= text->capacity) {
        char *old = text->data;

        text->capacity = 2 * (text->length + length) + 16;
        text->data = scan->callbacks->allocate(text->capacity);
        if (old)
            memcpy(text->data, old, text->length);
    }
    memcpy(text->data + text->length, data, length);
    text->length += length;
}

char *scan_format(Scan *scan, const char *format, ...) {
    va_list arguments;
    size_t size;
    char *text;

    va_start(arguments, format);
    size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    text = scan->callbacks->allocate(size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

/* Puts an item at the place that `list` points to. */
ScanItem *scan_add_item(Scan *scan, ScanItem **list, const char *text, int line) {
    ScanItem *item = scan->callbacks->allocate(sizeof(ScanItem));

    *item = (ScanItem){text, line, *list};
    return *list = item;
}

void scan_fail(Scan *scan, const Token *at, ScanProblem problem, const char *message, const char *hint) {
    scan->callbacks->fail(&(ScanError){problem, at->source, at->line, message, hint});
    abort();
}

char *line_directive(Scan *scan, const ScanSource *source, int line) {
    return scan_format(scan, "#line %d \"%s\"\n", line, source->label);
}

bool token_among(const Token *token, const ScanItem *items) {
    while (items && !token_is(token, items->text))
        items = items->next;
    return items != NULL;
}

char *token_text(Scan *scan, const Token *token) {
    return memcpy(scan->callbacks->allocate(token->length + 1), token->text, token->length);
}

void token_replace(Token *token, Side side, const char *text) {
    if (side & DEVICE)
        token->device_edit = text;
    if (side & HOST)
        token->host_edit = text;
}

void token_append(Scan *scan, Token *token, Side side, const char *text) {
    const char *own = token_text(scan, token);

    if (side & DEVICE)
        token->device_edit = scan_format(scan, "%s%s", token->device_edit ? token->device_edit : own, text);
    if (side & HOST)
        token->host_edit = scan_format(scan, "%s%s", token->host_edit ? token->host_edit : own, text);
}

/* Removes part of a chain, to its end if `last` is NULL. Comments and newlines stay. */
void tokens_blank(Token *first, const Token *last, Side side) {
    for (Token *token = first; token; token = token == last ? NULL : token->next)
        token_replace(token, side, "");
}

/* Part of a chain as the host sees it, on one line and without comments. */
char *tokens_flatten(Scan *scan, const Token *first, const Token *stop) {
    Text text = {0};

    text_add(scan, &text, "", 0);
    for (const Token *token = first; token && token != stop; token = token->next) {
        if (token->space && token != first)
            text_add(scan, &text, " ", 1);
        if (token->host_edit)
            text_add(scan, &text, token->host_edit, strlen(token->host_edit));
        else
            text_add(scan, &text, token->text, token->length);
    }
    return text.data;
}

/* The edited text for one compiler. */
char *tokens_render(Scan *scan, const char *heading, const Token *first, const Token *stop, Side side) {
    Text text = {0};

    text_add(scan, &text, heading, strlen(heading));
    for (const Token *token = first; token != stop; token = token->following) {
        const char *edit = side == HOST ? token->host_edit : token->device_edit;

        text_add(scan, &text, token->text - token->space, token->space + (edit ? 0 : token->length));
        if (!edit)
            continue;
        text_add(scan, &text, edit, strlen(edit));
        for (int i = 0; token->kind == TOKEN_STRING && i < token->length; i++)
            if (token->text[i] == '\n')
                text_add(scan, &text, "\n", 1);
    }
    return text.data;
}
