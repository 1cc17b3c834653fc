/* Cuts text into tokens, and pairs their brackets. What is malformed is left for the compiler to explain. */
#include "functions/cuda/scanner/tokens.h"

#define MAX_RAW_DELIMITER 16

typedef struct Lexer {
    const char *at;
    bool at_line_start;
    Token *directive; /* the one being read */
} Lexer;

/* A bracket that is still open, or an #if with the brackets that were open at it. */
typedef struct Nesting {
    Token *bracket;
    struct Nesting *brackets;
    struct Nesting *outer;
} Nesting;

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || (c & 0x80);
}

/* Drops a BOM, and ends every line, the last one too, with a bare newline. */
static const char *normalize(Scan *scan, const char *text) {
    char *copy = scan->callbacks->allocate(strlen(text) + 3);
    size_t length = 0;

    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    for (; *text; text++) {
        if (text[0] == '\r' && text[1] == '\n')
            continue;
        /* Compilers join lines even with blanks after the backslash. */
        copy[length++] = *text == '\r' ? '\n' : *text;
        if (*text == '\\') {
            size_t blanks = strspn(text + 1, " \t");

            if (strchr("\r\n", text[1 + blanks]))
                text += blanks;
        }
    }
    if (length > 0 && copy[length - 1] == '\\')
        copy[length++] = '\n';
    copy[length] = '\n';
    return copy;
}

/* Stops at a token, at the newline that ends a directive, or at a comment that never ends. */
static void skip_space(Lexer *lexer) {
    const char *at = lexer->at;

    for (const char *end; *at;) {
        if (*at == '\n' && !lexer->directive) {
            lexer->at_line_start = true;
            at++;
        } else if (strchr(" \t\f\v", *at)) {
            at++;
        } else if (at[0] == '\\' && at[1] == '\n') {
            at += 2;
        } else if (at[0] == '/' && at[1] == '/') {
            while (*at && (*at != '\n' || at[-1] == '\\'))
                at++;
        } else if (at[0] == '/' && at[1] == '*' && (end = strstr(at + 2, "*/"))) {
            at = end + 2;
        } else {
            break;
        }
    }
    lexer->at = at;
}

/* A lone quote ends with its line, as the apostrophe in "#error can't" must. */
static const char *skip_quoted(const char *at) {
    char quote = *at++;

    while (*at && *at != quote && *at != '\n')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return *at == quote ? at + 1 : at;
}

/* NULL if it never ends. */
static const char *skip_raw_string(const char *quote) {
    size_t length = strcspn(quote + 1, "( \\\n");

    if (length > MAX_RAW_DELIMITER || quote[1 + length] != '(')
        return skip_quoted(quote);
    for (const char *at = quote + 1 + length; (at = strchr(at + 1, ')'));)
        if (strncmp(at + 1, quote + 1, length) == 0 && at[1 + length] == '"')
            return at + length + 2;
    return NULL;
}

static const char *skip_number(const char *at) {
    for (at++;; at++) {
        bool is_sign = (*at == '+' || *at == '-') && strchr("eEpP", at[-1]);

        if (!is_word_character(*at) && *at != '.' && !is_sign && !(*at == '\'' && is_word_character(at[1])))
            return at;
    }
}

/* Sets the token's kind and returns its end, or NULL if it has none. */
static const char *read_token(const Lexer *lexer, Token *token) {
    const char *at = lexer->at;

    if (*at == '\0' || *at == '\n') {
        token->kind = TOKEN_END;
        return at + (*at == '\n');
    }
    if (is_digit(*at) || (*at == '.' && is_digit(at[1]))) {
        token->kind = TOKEN_NUMBER;
        return skip_number(at);
    }
    if (is_word_character(*at)) {
        while (is_word_character(*at))
            at++;
        token->kind =
            *at == '"' && word_is_listed(lexer->at, at - lexer->at, "R LR uR UR u8R") ? TOKEN_STRING : TOKEN_WORD;
        return token->kind == TOKEN_STRING ? skip_raw_string(at) : at;
    }
    if (*at == '"' || *at == '\'') {
        token->kind = TOKEN_STRING;
        return skip_quoted(at);
    }
    if (*at == '#' && lexer->at_line_start) {
        token->kind = TOKEN_DIRECTIVE;
        return at + 1;
    }
    /* Each > is a token of its own, because it may close a template's arguments. */
    token->kind = TOKEN_PUNCTUATOR;
    if (at[0] == '/' && at[1] == '*')
        return NULL;
    if (strncmp(at, "...", 3) == 0)
        return at + 3;
    return at + (word_is_listed(at, 2, ":: -> << <= == != ##") ? 2 : 1);
}

static int count_newlines(const char *from, const char *to) {
    int count = 0;

    while (from < to)
        count += *from++ == '\n';
    return count;
}

static void track_bracket(Scan *scan, Nesting **open, Token *token) {
    if (token_in(token, "( [ {")) {
        Nesting *inner = scan->callbacks->allocate(sizeof(Nesting));

        *inner = (Nesting){.bracket = token, .outer = *open};
        *open = inner;
    } else if (token_in(token, ") ] }") && *open) {
        Token *bracket = (*open)->bracket;

        if (strchr("()[]{}", *bracket->text)[1] != *token->text)
            return;
        bracket->match = token;
        token->match = bracket;
        *open = (*open)->outer;
    }
}

static void chain_directive(Scan *scan, Token *directive, Token *end) {
    Nesting *open = NULL;

    directive->match = end;
    for (Token *token = directive; token->following != end; token = token->following) {
        token->next = token->following;
        token->next->previous = token;
        track_bracket(scan, &open, token->next);
    }
}

/* The last token is a TOKEN_END of no length, outside any directive. */
Token *tokenize(Scan *scan, const ScanSource *source) {
    Lexer lexer = {.at = normalize(scan, source->text), .at_line_start = true};
    Token *first = NULL;
    Token **link = &first;
    int line = 1;

    for (;;) {
        Token *token = *link = scan->callbacks->allocate(sizeof(Token));
        const char *start = lexer.at;
        const char *end;

        skip_space(&lexer);
        end = read_token(&lexer, token);
        if (!end) {
            token->kind = TOKEN_UNTERMINATED;
            end = lexer.at + strlen(lexer.at);
        }
        token->source = source;
        token->text = lexer.at;
        token->space = lexer.at - start;
        token->length = end - lexer.at;
        token->line = line + count_newlines(start, lexer.at);
        line += count_newlines(start, end);
        link = &token->following;
        lexer.at = end;
        lexer.at_line_start = token->kind == TOKEN_END;

        if (token->kind == TOKEN_DIRECTIVE) {
            lexer.directive = token;
        } else if (token->kind == TOKEN_END) {
            if (!lexer.directive)
                return first;
            chain_directive(scan, lexer.directive, token);
            lexer.directive = NULL;
        }
    }
}

/* Chains what is outside directives. Each branch of an #if starts with the brackets that were open before it. */
Token *chain_code(Scan *scan, Token *first, const Token *stop) {
    Nesting *open = NULL;
    Nesting *condition = NULL;
    Token *head = NULL;
    Token *last = NULL;

    for (Token *token = first; token != stop; token = token->following) {
        if (is_directive(token, "if ifdef ifndef")) {
            Nesting *inner = scan->callbacks->allocate(sizeof(Nesting));

            *inner = (Nesting){.brackets = open, .outer = condition};
            condition = inner;
        } else if (condition && is_directive(token, "else elif")) {
            open = condition->brackets;
        } else if (condition && is_directive(token, "endif")) {
            condition = condition->outer;
        }

        if (token->kind == TOKEN_DIRECTIVE) {
            token = token->match;
        } else if (token->kind != TOKEN_END) {
            *(last ? &last->next : &head) = token;
            token->previous = last;
            last = token;
            track_bracket(scan, &open, token);
        }
    }
    return head;
}
