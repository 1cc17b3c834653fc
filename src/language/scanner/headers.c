/* What becomes of each #include that is not a module. */
#include "language/scanner/tokens.h"

/* kappa's own headers take their place for every compiler. */
#define SUPPLIED "cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h assert.h cassert"
/* NVRTC has no C library, and kappa's prelude stands in for these. */
#define PLAIN_C                                                                                                        \
    "stdint.h stddef.h stdio.h stdlib.h string.h math.h float.h limits.h stdbool.h "                                   \
    "cstdint cstddef cstdio cstdlib cstring cmath cfloat climits"
#define DEVICE_ONLY "cub/* thrust/* cuda/* mma.h cuda_pipeline.h"
#define GPU_ONLY                                                                                                       \
    DEVICE_ONLY " cuda_fp16.h cuda_bf16.h cuda_fp8.h cuComplex.h curand* cublas* cufft* cusparse* cusolver*"
#define COOPERATIVE "cooperative_groups.h cooperative_groups/*"

static bool is_in(const char *name, const char *list) {
    return word_is_listed(name, strlen(name), list);
}

/* What is between the quotes or angle brackets; NULL if a macro gives the name. */
static char *included_name(Scan *scan, const Token *directive) {
    const Token *first = directive->next->next;
    const Token *last;
    char *name;

    if (first && first->length >= 2 && first->text[0] == '"' && first->text[first->length - 1] == '"') {
        name = token_text(scan, first);
        name[first->length - 1] = '\0';
        return name + 1;
    }
    if (!token_is(first, "<"))
        return NULL;
    for (last = first; last && !token_is(last, ">");)
        last = last->next;
    return last ? tokens_flatten(scan, first->next, last) : NULL;
}

/* The module that a directive includes, or NULL. Pasted code often has a standard header in quotes. */
char *included_module(Scan *scan, const Token *directive) {
    char *name = is_directive(directive, "include") ? included_name(scan, directive) : NULL;
    const char *suffix;

    if (!name || directive->next->next->kind != TOKEN_STRING)
        return NULL;
    suffix = strrchr(name, '.');
    if (suffix && is_in(suffix, ".h .cuh") && is_in(name, SUPPLIED " " PLAIN_C " " GPU_ONLY " " COOPERATIVE))
        return NULL;
    return name;
}

/* The text is the same for every device, so the preprocessor decides. */
static void require_gpu(Scan *scan, Token *directive, const char *name) {
    const char *line = line_directive(scan, directive->source, directive->line);
    int shown = strcspn(name, "\"\\\n");
    const char *guard =
        scan_format(scan, "#ifdef KAPPA_CPU\n%s#error \"%.*s needs a GPU\"\n#else\n%s", line, shown, name, line);

    token_replace(directive, BOTH, scan_format(scan, "%s#", guard));
    if (is_in(name, DEVICE_ONLY)) {
        tokens_blank(directive, NULL, HOST);
        token_replace(directive, HOST, guard);
    }
    token_append(scan, directive->match, BOTH,
                 scan_format(scan, "#endif\n%s", line_directive(scan, directive->source, directive->match->line + 1)));
}

void rewrite_header(Scan *scan, Token *directive, bool in_body) {
    const char *name = included_name(scan, directive);

    if (!name)
        name = "";
    if (is_in(name, SUPPLIED)) {
        tokens_blank(directive, NULL, BOTH);
        return;
    }
    if (is_in(name, PLAIN_C)) {
        tokens_blank(directive, NULL, in_body ? BOTH : DEVICE);
        return;
    }
    if (in_body)
        scan_fail(scan, directive, SCAN_MISPLACED, "#include inside the body",
                  "Put it first, and start the body after it with \"#pragma kappa row\", \"team\" or \"host\".");

    scan->result->is_isolated = true;
    if (is_in(name, GPU_ONLY)) {
        require_gpu(scan, directive, name);
    } else if (is_in(name, COOPERATIVE)) {
        tokens_blank(directive, NULL, HOST);
        token_replace(directive, HOST, "#include <cpu/cooperative_groups.h>");
    }
}
