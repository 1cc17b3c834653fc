/*
 * The compile cache, shared by all engines. A file holds its whole key and ends in a checksum, so a collision or
 * a damaged file is only a miss. Failing to write is harmless too.
 */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/compile/compile.h"
#include "protocol/compilation.h"

typedef struct Header {
    uint64_t key_bytes;
    uint64_t part_bytes[BUILD_PART_COUNT];
} Header;

typedef struct CachedFile {
    const char *path;
    struct stat stat;
} CachedFile;

uint64_t cache_file_of(const Bytes *key) {
    return hash_bytes(key->data, key->size);
}

static void path_of(const Bytes *key, Bytes *path) {
    bytes_printf(path, KAPPA_CACHE_FILE_FORMAT, cache_file_of(key));
}

static bool decode(const Bytes *file, const Bytes *key, Build *build) {
    const char *next;
    Header header;
    uint64_t checksum;

    if (file->size < sizeof(header) + key->size + sizeof(checksum))
        return false;
    next = file->data + sizeof(header);
    memcpy(&header, file->data, sizeof(header));
    memcpy(&checksum, file->data + file->size - sizeof(checksum), sizeof(checksum));
    if (checksum != hash_bytes(file->data, file->size - sizeof(checksum)) || header.key_bytes != key->size ||
        memcmp(next, key->data, key->size) != 0)
        return false;
    next += key->size;
    for (int i = 0; i < BUILD_PART_COUNT; next += header.part_bytes[i++])
        bytes_add(&build->parts[i], next, header.part_bytes[i]);
    return true;
}

bool cache_read(const Bytes *key, Build *build) {
    Bytes path = {0};
    Bytes file = {0};
    bool found = false;
    int fd;

    path_of(key, &path);
    if ((fd = open(path.data, O_RDONLY | O_CLOEXEC)) >= 0) {
        bytes_read(&file, fd);
        found = decode(&file, key, build);
        futimens(fd, NULL); /* eviction goes by last use */
        close(fd);
    }
    bytes_free(&path);
    bytes_free(&file);
    return found;
}

static int newest_first(const void *left, const void *right) {
    const struct timespec *a = &((const CachedFile *)left)->stat.st_mtim;
    const struct timespec *b = &((const CachedFile *)right)->stat.st_mtim;

    return a->tv_sec != b->tv_sec ? (a->tv_sec < b->tv_sec ? 1 : -1) : (int)(b->tv_nsec - a->tv_nsec);
}

static void evict(int64_t cache_bytes) {
    glob_t paths;

    if (glob(KAPPA_CACHE_DIRECTORY "/*", GLOB_NOSORT, NULL, &paths) == 0) {
        CachedFile *files = allocate_zeroed(paths.gl_pathc * sizeof(CachedFile));

        for (size_t i = 0; i < paths.gl_pathc; i++) {
            files[i].path = paths.gl_pathv[i];
            stat(files[i].path, &files[i].stat);
        }
        qsort(files, paths.gl_pathc, sizeof(CachedFile), newest_first);
        for (size_t i = 0; i < paths.gl_pathc; i++)
            if ((cache_bytes -= files[i].stat.st_size) < 0)
                unlink(files[i].path);
        free(files);
    }
    globfree(&paths);
}

void cache_write(const Bytes *key, const Build *build, int64_t cache_bytes) {
    Header header = {.key_bytes = key->size};
    char scratch[64];
    Bytes path = {0};
    Bytes file = {0};
    uint64_t checksum;
    int fd;

    for (int i = 0; i < BUILD_PART_COUNT; i++)
        header.part_bytes[i] = build->parts[i].size;
    bytes_add(&file, &header, sizeof(header));
    bytes_add(&file, key->data, key->size);
    for (int i = 0; i < BUILD_PART_COUNT; i++)
        bytes_add(&file, build->parts[i].data, build->parts[i].size);
    checksum = hash_bytes(file.data, file.size);
    bytes_add(&file, &checksum, sizeof(checksum));

    path_of(key, &path);
    snprintf(scratch, sizeof(scratch), KAPPA_SCRATCH_DIRECTORY "/pgsql_tmp.%d", gettid());
    /* The server's umask decides whether the group may read it, as after initdb -g. */
    if ((fd = open(scratch, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640)) >= 0) {
        if (!write_all(fd, file.data, file.size) || rename(scratch, path.data) != 0)
            unlink(scratch);
        close(fd);
    }
    evict(cache_bytes);
    bytes_free(&path);
    bytes_free(&file);
}
