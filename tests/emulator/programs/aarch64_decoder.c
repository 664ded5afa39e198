/* Exposes the aarch64 decoder, on any machine. */
#include "arch.h"

void describe(const uint32_t *words, long count, int64_t (*facts)[10]) {
    for (long i = 0; i < count; i++) {
        struct instruction out;
        arch_decode((const uint8_t *)&words[i], sizeof *words, i * sizeof *words, &out);
        const struct arch_instruction *arm = &out.arch;
        const int64_t found[] = {out.flow,  out.target, out.loads,  out.stores, arm->mentions,
                                 arm->base, arm->index, arm->scale, arm->displacement, arm->form};
        for (size_t fact = 0; fact < LENGTH(found); fact++) facts[i][fact] = found[fact];
    }
}
