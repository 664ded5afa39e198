/* Finds out which file a descriptor or a relative path means, as `strace -y` does. */
#pragma once
#include <limits.h>
#include <stdint.h>

#define NAMELESS "<other>"

/* Returns the file's device, or 0. */
uint64_t name_descriptor(int fd, char name[PATH_MAX]);
void name_path(int folder, const char *path, char name[PATH_MAX]);
