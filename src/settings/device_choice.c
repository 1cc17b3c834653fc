#include "postgres.h"

#include <ctype.h>

#include "settings/device_choice.h"

/* Returns the end of the entry, or NULL if there is none. */
static const char *parse_entry(const char *text, DeviceSet *entry) {
    char *end;
    long gpu;

    if (pg_strncasecmp(text, "cpu", 3) == 0) {
        *entry = DEVICE_BIT(CPU_DEVICE);
        return text + 3;
    }
    if (!isdigit((unsigned char)*text) || (gpu = strtol(text, &end, 10)) >= KAPPA_MAX_GPUS)
        return NULL;
    *entry = DEVICE_BIT(gpu);
    return end;
}

static bool parse_list(const char *text, DeviceChoice *listed) {
    for (; listed->count < MAX_LEASED; text++) {
        if (!(text = parse_entry(text + strspn(text, " "), &listed->entries[listed->count++])))
            return false;
        text += strspn(text, " ");
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

bool device_choice_parse(const char *text, DeviceChoice *choice) {
    *choice = (DeviceChoice){.kind = CHOOSE_LISTED};
    if (pg_strcasecmp(text, "auto") == 0)
        choice->kind = CHOOSE_AUTO;
    else if (pg_strcasecmp(text, "gpu") == 0)
        choice->kind = CHOOSE_GPUS;
    else
        return parse_list(text, choice);
    return true;
}
