/*
 * The headers on disk that a build has read. Each gets a stamp, and a build is out of date once a stamp differs.
 * kappa's own headers need none, as the build id stands for them.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "engine/compile/compile.h"

/* Any write changes the ctime, even one that restores the mtime. All zero for a file that is missing. */
typedef struct FileVersion {
    int64_t inode;
    int64_t size;
    int64_t changed_seconds;
    int64_t changed_ns;
} FileVersion;

/* The path follows, with its NUL. */
typedef struct Stamp {
    FileVersion version;
    int64_t is_own; /* the user's, and not of a library that comes with a compiler */
} Stamp;

static FileVersion version_of(const char *path) {
    struct stat file;

    if (stat(path, &file) != 0)
        return (FileVersion){0};
    return (FileVersion){(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Most sources include only what the generator puts there, and are spared the preprocessor's run. */
static bool may_include_more(const char *source) {
    for (const char *word = source; (word = strstr(word, "include")); word++)
        if (!starts_with(word, "include <kappa/") && !starts_with(word, "include \"kappa/"))
            return true;
    return false;
}

static bool comes_with_compiler(const char *path) {
    static const char *const toolkit_folders[] = {"/include/cccl/", "/include/cub/", "/include/cuda/",
                                                  "/include/thrust/", "/include/cooperative_groups"};

    for (size_t i = 0; i < LENGTH(toolkit_folders); i++)
        if (starts_with(path, toolkit()->home) && strstr(path, toolkit_folders[i]))
            return true;
    return strstr(path, "/include/c++/") || strstr(path, "/lib/gcc/");
}

/* g++ -H gives each header a line, with a dot for each level of nesting. */
static void stamp_listing(char *listing, Bytes *stamps) {
    size_t library_depth = 0; /* of the library's header that this one is included from, if any */

    for (char *line; (line = next_line(&listing));) {
        size_t depth = strspn(line, ".");
        const char *path;
        bool is_kappas;

        if (depth == 0 || line[depth] != ' ')
            continue;
        path = line + depth + 1;
        is_kappas = starts_with(path, include_directory);
        if (library_depth == 0 || depth <= library_depth)
            library_depth = is_kappas || comes_with_compiler(path) ? depth : 0;
        if (is_kappas)
            continue;
        bytes_add(stamps, &(Stamp){version_of(path), library_depth == 0}, sizeof(Stamp));
        bytes_add(stamps, path, strlen(path) + 1);
    }
}

/*
 * Call this before compiling, so that a header which changes meanwhile is found changed at the next use. If the
 * preprocessor fails, the compiler will say why.
 */
void headers_record(const char *compiler, const char *source, Bytes *stamps) {
    Bytes command = {0};
    Bytes listing = {0};
    int input;

    if (!may_include_more(source))
        return;
    input = memory_file(source, strlen(source));
    bytes_printf(&command, "%s-w\n-H\n-M\n-MG\n-o\n/dev/null\n-x\nc++\n-\n", compiler);
    run_command(command.data, input, &listing);
    stamp_listing(listing.data, stamps);
    close(input);
    bytes_free(&command);
    bytes_free(&listing);
}

bool headers_are_unchanged(const Bytes *stamps, HeaderScope scope) {
    for (size_t at = 0; at < stamps->size;) {
        const char *path = stamps->data + at + sizeof(Stamp);
        Stamp stamp;

        memcpy(&stamp, stamps->data + at, sizeof(stamp));
        at += sizeof(stamp) + strlen(path) + 1;
        if (scope == ALL_HEADERS || stamp.is_own) {
            FileVersion now = version_of(path);

            if (memcmp(&now, &stamp.version, sizeof(now)) != 0)
                return false;
        }
    }
    return true;
}
