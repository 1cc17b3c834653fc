#include "engine/compile/program.h"

#include <dlfcn.h>

#include "engine/device/device.h"

#define MAX_IDLE_PROGRAMS (engine_is_shared ? 512 : 64)
/* These keep an instance for each statement that has run them at once, until the engine is idle. Others keep one. */
#define BUSY_PROGRAMS 32
/* How often a program in use is compared with the hundreds of headers that CUB or the C++ library bring in. */
#define LIBRARY_CHECK_NS 1000000000

struct Program {
    struct Program *next; /* most recently used first */
    Sources sources;
    pthread_mutex_t build_lock; /* so that parallel workers build it once */
    bool is_built;
    Build build;
    Instance *idle;
    int users;
    int64_t host_loads;
    bool is_stale; /* a header has changed; runs that have it keep it */
    int64_t libraries_checked_ns;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static Program *programs;

static void instance_free(Instance *instance) {
    if (instance->host)
        library_unload(instance->host);
    if (instance->module)
        device->unload(instance->module);
    free(instance->symbols);
    free(instance);
}

static void instances_free(Instance *list) {
    for (Instance *instance; (instance = list);) {
        list = instance->next;
        instance_free(instance);
    }
}

static void program_free(Program *program) {
    instances_free(program->idle);
    for (size_t i = 0; i < LENGTH(program->sources.parts); i++)
        free((char *)program->sources.parts[i]);
    build_free(&program->build);
    free(program);
}

static bool same_sources(const Sources *a, const Sources *b) {
    for (size_t i = 0; i < LENGTH(a->parts); i++)
        if (strcmp(a->parts[i], b->parts[i]) != 0)
            return false;
    return true;
}

static bool is_current(Program *program) {
    const Bytes *stamps = &program->build.parts[HEADER_STAMPS];
    HeaderScope scope = OWN_HEADERS;

    if (!LOAD(program->is_built))
        return true;
    if (stamps->size > 0 && now_ns() - program->libraries_checked_ns > LIBRARY_CHECK_NS) {
        program->libraries_checked_ns = now_ns();
        scope = ALL_HEADERS;
    }
    program->is_stale = program->is_stale || !headers_are_unchanged(stamps, scope);
    return !program->is_stale;
}

/* Moves all its idle instances but one to the front of `spares`. */
static Instance *take_spares(Program *program, Instance *spares) {
    pthread_mutex_lock(&idle_lock);
    for (Instance *spare; program->idle && (spare = program->idle->next); spares = spare) {
        program->idle->next = spare->next;
        spare->next = spares;
    }
    pthread_mutex_unlock(&idle_lock);
    return spares;
}

/* Unloading is slow, so it is done without the lock that each new run needs. */
void programs_drop_spares(void) {
    Instance *spares = NULL;

    pthread_mutex_lock(&list_lock);
    for (Program *program = programs; program; program = program->next)
        spares = take_spares(program, spares);
    pthread_mutex_unlock(&list_lock);
    device->enter_thread();
    instances_free(spares);
}

/* Takes the program out of the list if it is there, and drops unused ones that are stale or past the limit. */
static Program *unlink_program(const Sources *sources) {
    int seen = 0;

    for (Program **link = &programs, *program; (program = *link);) {
        if (same_sources(&program->sources, sources) && is_current(program)) {
            *link = program->next;
            return program;
        }
        if ((++seen > MAX_IDLE_PROGRAMS || program->is_stale) && LOAD(program->users) == 0) {
            *link = program->next;
            program_free(program);
        } else {
            if (seen > BUSY_PROGRAMS)
                instances_free(take_spares(program, NULL));
            link = &program->next;
        }
    }
    return NULL;
}

static Program *find_or_add(const Sources *sources) {
    Program *program;

    pthread_mutex_lock(&list_lock);
    if (!(program = unlink_program(sources))) {
        program = duplicate(&(Program){.build_lock = PTHREAD_MUTEX_INITIALIZER}, sizeof(Program));
        for (size_t i = 0; i < LENGTH(sources->parts); i++)
            program->sources.parts[i] = strdup(sources->parts[i]);
    }
    ADD(program->users, 1);
    program->next = programs;
    programs = program;
    pthread_mutex_unlock(&list_lock);
    return program;
}

static Program *program_acquire(const Sources *sources, int64_t cache_bytes, bool *compiled) {
    Program *program = find_or_add(sources);
    bool is_built;

    pthread_mutex_lock(&program->build_lock);
    if (!program->is_built && build_program(sources, cache_bytes, &program->build, compiled)) {
        program->libraries_checked_ns = now_ns();
        STORE(program->is_built, true);
    }
    is_built = program->is_built;
    pthread_mutex_unlock(&program->build_lock);
    if (!is_built)
        ADD(program->users, -1);
    return is_built ? program : NULL;
}

/* Vendor libraries take seconds to load, so they outlive the bodies that link them. */
static void keep_libraries(Program *program) {
    char *lines;
    char *rest;

    if (ADD(program->host_loads, 1) > 1 || !device->architecture())
        return;
    rest = lines = strdup(program->sources.parts[KAPPA_LIBRARIES]);
    for (char *name; (name = next_line(&rest));) {
        char *path = toolkit_find_library(name);

        if (path)
            dlopen(path, RTLD_NOW | RTLD_NODELETE);
        free(path);
    }
    free(lines);
}

static void load_host(Instance *instance) {
    if ((instance->host = library_load(&instance->program->build.parts[HOST_IMAGE]))) {
        keep_libraries(instance->program);
        *(void **)&instance->call = library_symbol(instance->host, "kappa_call");
        *(void **)&instance->end_flow = library_symbol(instance->host, "kappa_end_flow");
    }
}

static void *find_kernel(Instance *instance, const char *name) {
    void *kernel = device->kernel(instance->module, name);

    if (kernel && device->registers)
        instance->registers = MAX(instance->registers, device->registers(kernel));
    if (kernel && device->stack_bytes)
        instance->stack_bytes = MAX(instance->stack_bytes, device->stack_bytes(kernel));
    return kernel;
}

/* Looks up DEVICE_NAMES, and hands each kernel to its stand-in in the host code. */
static void bind_names(Instance *instance) {
    const Build *build = &instance->program->build;
    char *names = strdup(build->parts[DEVICE_NAMES].data);
    char *rest = names;
    char *slots = build->parts[KERNEL_SLOTS].data;
    int count = 0;

    if (!instance->host)
        instance->kernel = find_kernel(instance, next_line(&rest));
    for (; instance->host && slots && *slots; slots++)
        *(void **)(library_base(instance->host) + strtoul(slots, &slots, 16)) = find_kernel(instance, next_line(&rest));
    instance->status_variable = device->variable(instance->module, next_line(&rest));
    free(instance->symbols);
    instance->symbols = allocate(strlen(rest) * sizeof(void *));
    for (char *name; (name = next_line(&rest));)
        instance->symbols[count++] = device->variable(instance->module, name);
    free(names);
}

/* Builds the sources if need be. Host code is loaded afresh, which resets its statics, unless keeps_host_code. */
Instance *instance_acquire(const Sources *sources, int64_t cache_bytes, bool *compiled) {
    Program *program = program_acquire(sources, cache_bytes, compiled);
    Instance *instance;

    if (!program)
        return NULL;
    pthread_mutex_lock(&idle_lock);
    if ((instance = program->idle))
        program->idle = instance->next;
    pthread_mutex_unlock(&idle_lock);
    if (!instance) {
        instance = allocate(sizeof(Instance));
        *instance = (Instance){.program = program, .status_index = -1, .uses_thrust = uses_thrust(sources)};
        instance->module = device->load(&program->build.parts[DEVICE_IMAGE]);
    }
    if (program->build.parts[HOST_IMAGE].size > 0 && !instance->host)
        load_host(instance);
    if (!failure.status.is_set && !instance->kernel)
        bind_names(instance);
    if (!failure.status.is_set)
        return instance;
    instance_release(instance, false);
    return NULL;
}

/* Thrust's kernels are in the host code, and take milliseconds to load. */
static bool keeps_host_code(const Instance *instance) {
    return instance->uses_thrust && instance->program->build.parts[HOST_VARIABLES].size == 0;
}

void instance_release(Instance *instance, bool keep_module) {
    Program *program = instance->program;

    if (instance->host && !keeps_host_code(instance)) {
        library_unload(instance->host);
        instance->host = NULL;
    }
    if (keep_module && program->build.parts[DEVICE_VARIABLES].size == 0) {
        pthread_mutex_lock(&idle_lock);
        instance->next = program->idle;
        program->idle = instance;
        pthread_mutex_unlock(&idle_lock);
    } else {
        instance_free(instance);
    }
    ADD(program->users, -1);
}

/* All that the compilers had to say, whether the build is new or came from a cache. */
void instance_compile_log(const Instance *instance, int64_t cache_bytes, Bytes *log) {
    const Program *program = instance->program;

    build_add_second_opinion(&program->sources, cache_bytes, log);
    bytes_add(log, program->build.parts[COMPILE_LOG].data, program->build.parts[COMPILE_LOG].size);
}

int instance_resident_blocks(Instance *instance, int threads) {
    if (LOAD(instance->resident_blocks) == 0)
        STORE(instance->resident_blocks, MAX(device->max_blocks(instance->kernel, threads, 0), 1));
    return LOAD(instance->resident_blocks);
}

void *instance_symbol(const Instance *instance, const char *name) {
    const char *line = instance->program->sources.parts[KAPPA_SYMBOLS];

    for (int i = 0; *line; i++, line = strchr(line, '\n') + 1)
        if (strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '\n')
            return instance->symbols[i];
    fail(SQLSTATE_FAULT, "kappa::symbol does not know the variable %s", name);
    return NULL;
}
