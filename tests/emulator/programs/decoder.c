/* Exposes the x86-64 decoder. */
#include "arch.h"

/* Gives the length, or 0. The input ends at `guard`, the start of a page that cannot be read. */
long describe(const uint8_t *bytes, long size, uint8_t *guard, int64_t *facts) {
    struct instruction out;
    for (long i = 0; i < size; i++) guard[i - size] = bytes[i];
    if (!arch_decode(guard - size, size, 0, &out)) return 0;
    const int64_t found[] = {out.flow,      out.target,    out.flags_use,  out.loads,
                             out.stores,    out.arch.base, out.arch.index, out.arch.displacement,
                             out.arch.rip_relative, out.arch.mentions};
    for (size_t i = 0; i < LENGTH(found); i++) facts[i] = found[i];
    return out.length;
}

/* The offset of the first instruction whose length is not the expected one (negative: skip), or -1. */
long first_wrong_length(const uint8_t *code, long size, const int8_t *lengths) {
    struct instruction out;
    for (long at = 0; at < size; lengths++) {
        if (*lengths > 0 && (!arch_decode(code + at, size - at, 0, &out) || out.length != *lengths))
            return at;
        at += *lengths < 0 ? -*lengths : *lengths;
    }
    return -1;
}
