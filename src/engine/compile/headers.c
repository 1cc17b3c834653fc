/*
 * The headers on disk that a build has read. Each gets a stamp, and a build is out of date once a stamp differs.
 * kappa's own headers need none, as the build id stands for them.
 */
#include <fcntl.h>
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

static void add_stamp(Bytes *stamps, const char *path, bool is_own) {
    bytes_add(stamps, &(Stamp){version_of(path), is_own}, sizeof(Stamp));
    bytes_add(stamps, path, strlen(path) + 1);
}

/* Reads the stamp at `*at` and moves past it. Returns its path, or NULL after the last. */
static const char *next_stamp(const Bytes *stamps, size_t *at, Stamp *stamp) {
    const char *path;

    if (*at >= stamps->size)
        return NULL;
    path = stamps->data + *at + sizeof(Stamp);
    memcpy(stamp, stamps->data + *at, sizeof(Stamp));
    *at += sizeof(Stamp) + strlen(path) + 1;
    return path;
}

/* g++ does not list a header that __has_include found missing, but the build changes when that header appears. */
static void stamp_optional_headers(const char *text, const char *folder, int folder_length, Bytes *stamps) {
    while ((text = strstr(text, "__has_include"))) {
        Bytes path = {0};

        text += strlen("__has_include");
        text += strspn(text, " \t(<\"");
        bytes_printf(&path, "%.*s%.*s", *text == '/' ? 0 : folder_length, folder, (int)strcspn(text, ">\")\n"), text);
        if (path.data[0] == '/' && access(path.data, F_OK) != 0)
            add_stamp(stamps, path.data, true);
        bytes_free(&path);
    }
}

static void stamp_own_header(const char *path, Bytes *stamps) {
    const char *slash = strrchr(path, '/');
    Bytes text = {0};
    int fd;

    add_stamp(stamps, path, true);
    if ((fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
        return;
    bytes_read(&text, fd);
    stamp_optional_headers(bytes_text(&text), path, slash ? (int)(slash + 1 - path) : 0, stamps);
    close(fd);
    bytes_free(&text);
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
        if (library_depth == 0)
            stamp_own_header(path, stamps);
        else if (!is_kappas)
            add_stamp(stamps, path, false);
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
    run_compiler(command.data, input, &listing);
    stamp_listing(listing.data, stamps);
    stamp_optional_headers(source, "", 0, stamps);
    close(input);
    bytes_free(&command);
    bytes_free(&listing);
}

bool headers_are_unchanged(const Bytes *stamps, HeaderScope scope) {
    Stamp stamp;
    size_t at = 0;

    for (const char *path; (path = next_stamp(stamps, &at, &stamp));) {
        if (scope == ALL_HEADERS || stamp.is_own) {
            FileVersion now = version_of(path);

            if (memcmp(&now, &stamp.version, sizeof(now)) != 0)
                return false;
        }
    }
    return true;
}

/* The toolkit's do not count here: cuRAND's have large tables, which nothing changes. */
bool headers_include_own(const Bytes *stamps) {
    Stamp stamp;
    size_t at = 0;

    for (const char *path; (path = next_stamp(stamps, &at, &stamp));)
        if (stamp.is_own && !starts_with(path, toolkit()->home))
            return true;
    return false;
}
