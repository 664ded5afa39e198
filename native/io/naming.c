#include "naming.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const STREAMS[] = {"<stdin>", "<stdout>", "<stderr>"};

static bool read_link(int fd, char name[PATH_MAX])
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, name, PATH_MAX - 1);
    name[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

static bool is_open_as(int fd, const struct stat *file)
{
    struct stat other;
    return fstat(fd, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

/* The name of a file whose path would say nothing, or NULL. */
static const char *special_name(int fd, const struct stat *file)
{
    if (fd <= STDERR_FILENO)
        return STREAMS[fd];
    if (S_ISSOCK(file->st_mode))
        return "<socket>";
    /* pytest's capture writes to the stream's deleted file through a descriptor of its own. */
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (S_ISREG(file->st_mode) && file->st_nlink == 0 && is_open_as(stream, file))
            return STREAMS[stream];
    return NULL;
}

uint64_t name_descriptor(int fd, char name[PATH_MAX])
{
    struct stat file;
    if (fstat(fd, &file) != 0) {
        strcpy(name, NAMELESS);
        return 0;
    }
    const char *special = special_name(fd, &file);
    if (special)
        strcpy(name, special);
    else if (!read_link(fd, name) || name[0] != '/')
        strcpy(name, S_ISFIFO(file.st_mode) ? "<pipe>" : NAMELESS);
    return name[0] == '/' ? file.st_dev : 0;
}

void name_path(int folder, const char *path, char name[PATH_MAX])
{
    size_t length = 0;
    if (path[0] != '/' && (folder == AT_FDCWD ? !!getcwd(name, PATH_MAX) : read_link(folder, name)))
        length = strlen(name);
    snprintf(name + length, PATH_MAX - length, "%s%s", length > 1 ? "/" : "", path);
}
