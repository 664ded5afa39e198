/* The libc functions that are wrapped. */
#pragma once
#include <stddef.h>

/* On both architectures, this passes on the arguments and the result of any of them. */
typedef long (*function)(long, long, long, long, long, long);

struct hook {
    const char *name;
    function wrapper, real;
};

extern struct hook hooks[];
extern const size_t hook_count;
