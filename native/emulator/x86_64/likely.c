/* Guesses the target of a jump through a fixed pointer, such as a PLT entry's, by reading it. */
#include <linux/futex.h>

#include "assembler.h"

enum { OPCODE_PUSH_NUMBER = 0x68, END_BRANCH = 0xfa1e0ff3 };

/* A wait of no time reads the word, and reports a fault where a load would raise one. */
static bool is_readable(uint64_t address) {
    long result = KERNEL(SYS_futex, address, FUTEX_WAIT_PRIVATE, 1, &(struct timespec){0});
    return result == -EAGAIN;
}

/* Until a symbol is bound, its entry leads to code that pushes its number. */
static bool binds_lazily(const uint8_t *code) {
    uint32_t first;
    memcpy(&first, code, sizeof first);
    return code[first == END_BRANCH ? sizeof first : 0] == OPCODE_PUSH_NUMBER;
}

uint64_t arch_likely_target(const struct builder *builder, const struct instruction *jump,
                            const struct region *region) {
    const struct arch_instruction *x86 = &jump->arch;
    if (!x86->rip_relative || x86->segment || x86->displacement % sizeof(uint64_t) ||
        region->trust != STABLE || builder->context->features & MODEL_BRANCHES ||
        !is_readable(x86->displacement))
        return 0;
    uint64_t target = *(volatile uint64_t *)x86->displacement;
    /* Another region may be replaced while this one stays, and only a lookup would notice. */
    if (target < region->start || target > region->end - sizeof(uint64_t)) return 0;
    return binds_lazily((const uint8_t *)target) ? 0 : target;
}
