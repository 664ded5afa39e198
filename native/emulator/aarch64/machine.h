/* aarch64's registers, calling convention and system calls. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SYSCALL_LENGTH = 4, HOOK_LENGTH = 24, MAX_EMITTED = 1024, KNOWN_LOOP_COST = 16 };

/* Number 31 is the stack pointer or zero, as the instruction has it. */
enum { X0, X8 = 8, X16 = 16, X17, X30 = 30, SP, ZERO = SP, NO_REGISTER };

/* While translated code keeps or borrows a register, the guest's value is in its place here. */
struct registers {
    uint64_t general[32], flags, pc;
};

struct arch_context {
    /* NULL for native code. */
    const uint8_t *destination;
    /* The cursor's register, on its way to and from translated code. */
    uint64_t cursor_register;
    bool holds_cursor, vacates, uses_sve;
    /* What the last load-exclusive read, and where. */
    uint64_t exclusive_address, exclusive_values[2];
    /* Host addresses by the low 16 bits of guest addresses. */
    uint64_t *lookups;
    uint8_t *save, *lookup_missed, *restore, *syscall, *in_syscall, *reentry;
    /* Unused room for jumps that conditional branches can reach. */
    uint8_t *veneers, *veneers_end;
    /* The 32 vectors and 17 predicates of SVE, at their greatest length. */
    uint8_t sve_state[32 * 256 + 17 * 32] __attribute__((aligned(16)));
};

/* The instructions without a branch that cannot simply be copied. */
enum form {
    COPIED,
    ADDRESS,
    LITERAL,
    LOAD_EXCLUSIVE,
    STORE_EXCLUSIVE,
    CLEAR_EXCLUSIVE,
    /* The three steps of a copy or fill (MOPS), which must stay adjacent, are taken as one. */
    BLOCK_COPY,
    BLOCK_FILL,
};

enum { EXTEND_NONE = 3 };

struct arch_instruction {
    uint32_t word;
    /* A bit for each general register that it may name. */
    uint32_t mentions;
    uint8_t form;
    bool is_sve;
    /* It accesses base + (extended index << scale) + displacement + vectors * their length. */
    uint8_t base, index, extend, scale;
    int8_t vectors;
    int32_t displacement;
};

static inline long arch_syscall(long number, long a, long b, long c, long d, long e, long f) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0), "+r"(x8)
                     : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
}

static inline uint64_t *stack_pointer(struct registers *registers) {
    return &registers->general[SP];
}

static inline uint64_t *call_argument(struct registers *registers, int position) {
    return &registers->general[position];
}

static inline void return_from_call(struct registers *registers, uint64_t result) {
    registers->general[X0] = result;
    registers->pc = registers->general[X30];
}

static inline long syscall_number(const struct registers *registers) {
    return (int)registers->general[X8];
}

static inline long syscall_argument(const struct registers *registers, int position) {
    return registers->general[position];
}

static inline long syscall_result(const struct registers *registers) {
    return registers->general[X0];
}

/* `pc` is at the system call. */
static inline void return_from_syscall(struct registers *registers, long result) {
    registers->general[X0] = result;
    registers->pc += SYSCALL_LENGTH;
}
