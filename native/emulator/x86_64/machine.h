/* x86-64's registers, calling convention and system calls. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SYSCALL_LENGTH = 2, HOOK_LENGTH = 13, MAX_EMITTED = 512, KNOWN_LOOP_COST = 9 };

enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, NO_REGISTER };

/* While translated code borrows a register, the guest's value is in its place here. */
struct registers {
    uint64_t general[16], flags, pc;
};

/* Fixed code, in two forms: for plain translations, and for those that record. */
struct arch_context {
    uint64_t destination, r11_on_arrival;
    /* Host addresses by the low 16 bits of guest addresses. It lies below 2 GiB. */
    uint64_t *lookups;
    /* `loop` is one operation on AMD's CPUs, and several slow ones on Intel's. */
    bool has_fast_loop;
    uint8_t *save_all, *save[2], *lookup_missed[2], *restore, *syscall, *reentry, *vacate;
};

enum { LOADS = 1, STORES = 2 };

struct arch_instruction {
    /* Offsets in the instruction's bytes. `modrm_at` is 0 if it has none. */
    uint8_t opcode_at, modrm_at, immediate_at;
    uint8_t map, opcode, segment;
    /* What it does to its memory operand, to the top of the stack, and at RSI and RDI. */
    uint8_t operand_use, stack_use, source_use, destination_use;
    /* The memory operand. With no base and no index, `displacement` is its address. */
    uint8_t base, index, scale;
    bool rip_relative, short_address, extends_base, extends_index, wide, narrow, repeats;
    /* A bit for each register number in any field, whichever kind of register it names. */
    uint16_t mentions;
    int64_t displacement;
};

static inline long arch_syscall(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline uint64_t *stack_pointer(struct registers *registers) {
    return &registers->general[RSP];
}

static inline uint64_t *call_argument(struct registers *registers, int position) {
    return &registers->general[(const uint8_t[]){RDI, RSI, RDX}[position]];
}

static inline void return_from_call(struct registers *registers, uint64_t result) {
    registers->general[RAX] = result;
    registers->pc = *(uint64_t *)registers->general[RSP];
    registers->general[RSP] += 8;
}

static inline long syscall_number(const struct registers *registers) {
    return (int)registers->general[RAX];
}

static inline long syscall_argument(const struct registers *registers, int position) {
    return registers->general[(const uint8_t[]){RDI, RSI, RDX, R10, R8, R9}[position]];
}

static inline long syscall_result(const struct registers *registers) {
    return registers->general[RAX];
}

/* `pc` is at the system call. */
static inline void return_from_syscall(struct registers *registers, long result) {
    registers->general[RAX] = result;
    registers->general[RCX] = registers->pc += SYSCALL_LENGTH;
    registers->general[R11] = registers->flags;
}
