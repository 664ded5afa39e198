/* The host instructions that the emitter uses. None of them changes the flags.
 *
 * Translated code keeps two registers that compilers use last, and a third when it writes records.
 * The guest's values stay in the context, which ADRP reaches from anywhere in its cache.
 */
#pragma once
#include "encoding.h"

enum {
    SCRATCH = 15,
    SPARE = 18,
    CURSOR = 14,
    /* On arrival by a call or a lookup, the guest's X30; on a lookup, the address sought. */
    LINK = SCRATCH,
    SOUGHT = SPARE,
    /* Registers below this one can be borrowed. */
    BORROWABLE = 12,
    LOOKUP_BITS = 16,
    LOOKUPS = 1 << LOOKUP_BITS,
    ADRP_PAGE = 4096,
};

#define IN_CONTEXT(member) offsetof(struct context, member)
_Static_assert(IN_CONTEXT(exit) < 4 * 4096, "it must be in reach of an offset");

static inline int home(int reg) { return IN_CONTEXT(registers.general) + 8 * reg; }

/* A bit for each register that translated code keeps. */
static inline uint32_t kept_registers(const struct context *context) {
    return 1 << SCRATCH | 1 << SPARE | (context->features & RECORDING ? 1 << CURSOR : 0);
}

static inline bool is_kept(const struct builder *builder, int reg) {
    return bit(kept_registers(builder->context), reg);
}

static inline bool fits(int64_t value, int width) {
    return value >= -(1LL << (width - 1)) && value < 1LL << (width - 1);
}

/* Returns the instruction's address. */
static inline uint8_t *emit(struct builder *builder, uint32_t word) {
    *(uint32_t *)builder->code = word;
    return (builder->code += WORD) - WORD;
}

static inline void emit_three(struct builder *builder, uint32_t opcode, int to, int a, int b) {
    emit(builder, opcode | b << RM | a << RN | to);
}

/* In these, register 31 is zero. */

static inline void emit_or(struct builder *builder, int to, int a, int b) {
    emit_three(builder, 0xaa000000, to, a, b);
}

static inline void emit_xor(struct builder *builder, int to, int a, int b) {
    emit_three(builder, 0xca000000, to, a, b);
}

static inline void emit_move(struct builder *builder, int to, int from) {
    if (to != from) emit_or(builder, to, ZERO, from);
}

static inline void emit_set_half(struct builder *builder, int reg, int half, uint16_t value) {
    emit(builder, 0xf2800000 | half << 21 | value << 5 | reg);
}

static inline void emit_number(struct builder *builder, int reg, uint64_t value) {
    int first = value ? __builtin_ctzll(value) / 16 : 0;
    emit(builder, 0xd2800000 | first << 21 | (uint16_t)(value >> 16 * first) << 5 | reg);
    for (int half = first + 1; half < 4; half++)
        if ((uint16_t)(value >> 16 * half)) emit_set_half(builder, reg, half, value >> 16 * half);
}

static inline void emit_insert_bits(struct builder *builder, int to, int from, int at, int width) {
    emit(builder, 0xb3400000 | (-at & 63) << 16 | (width - 1) << 10 | from << RN | to);
}

static inline void emit_set_bit(struct builder *builder, int to, int from, int position) {
    emit(builder, 0xb2400000 | (-position & 63) << 16 | from << RN | to);
}

static inline void emit_read_flags(struct builder *builder, int to) {
    emit(builder, 0xd53b4200 | to);
}

static inline void emit_write_flags(struct builder *builder, int from) {
    emit(builder, 0xd51b4200 | from);
}

/* In these, a first source or a base of 31 is the stack pointer. */

/* The amount has up to 24 bits. */
static inline void emit_sum(struct builder *builder, int to, int from, int32_t amount) {
    uint32_t opcode = amount < 0 ? 0xd1000000 : 0x91000000, size = amount < 0 ? -amount : amount;
    if (size >> 12) {
        emit(builder, opcode | 1 << 22 | size >> 12 << 10 | from << RN | to);
        from = to;
    }
    if (field(size, 0, 12) || from != to)
        emit(builder, opcode | field(size, 0, 12) << 10 | from << RN | to);
}

static inline void emit_indexed(struct builder *builder, int to, int base, int index, int extend,
                                int scale) {
    emit_three(builder, 0x8b200000 | extend << 13 | scale << 10, to, base, index);
}

static inline void emit_difference(struct builder *builder, int to, int a, int b) {
    emit_three(builder, 0xcb206000, to, a, b);
}

static inline void emit_add_vectors(struct builder *builder, int to, int from, int vectors) {
    emit(builder, 0x04205000 | from << RM | (vectors & 63) << 5 | to);
}

static inline void emit_load(struct builder *builder, int to, int base, int offset) {
    emit(builder, 0xf9400000 | offset / 8 << 10 | base << RN | to);
}

static inline void emit_store(struct builder *builder, int from, int base, int offset) {
    emit(builder, 0xf9000000 | offset / 8 << 10 | base << RN | from);
}

static inline void emit_load_32(struct builder *builder, int to, int base, int offset) {
    emit(builder, 0xb9400000 | offset / 4 << 10 | base << RN | to);
}

static inline void emit_store_32(struct builder *builder, int from, int base, int offset) {
    emit(builder, 0xb9000000 | offset / 4 << 10 | base << RN | from);
}

static inline void emit_authenticate(struct builder *builder, int reg, bool key_b, int modifier) {
    uint32_t operand = modifier == NO_REGISTER ? 1 << 13 | ZERO << RN : modifier << RN;
    emit(builder, 0xdac11000 | key_b << 10 | operand | reg);
}

/* Addresses */

static inline int64_t pages_to(const struct builder *builder, uint64_t address) {
    return address / ADRP_PAGE - (uint64_t)builder->code / ADRP_PAGE;
}

/* Returns the rest of the address. */
static inline int emit_page(struct builder *builder, int reg, const void *address) {
    uint32_t pages = pages_to(builder, (uint64_t)address);
    emit(builder, 0x90000000 | field(pages, 0, 2) << 29 | field(pages, 2, 19) << 5 | reg);
    return (uint64_t)address % ADRP_PAGE;
}

static inline void emit_context(struct builder *builder, int reg) {
    emit_page(builder, reg, builder->context);
}

static inline void emit_address(struct builder *builder, int reg, uint64_t address) {
    if (!fits(pages_to(builder, address), 21)) return emit_number(builder, reg, address);
    emit_sum(builder, reg, reg, emit_page(builder, reg, (void *)address));
}

/* Returns a register with the guest's value of `reg`: itself, or else `otherwise`. */
static inline int emit_read(struct builder *builder, int reg, int otherwise) {
    if (!is_kept(builder, reg)) return reg;
    emit_context(builder, otherwise);
    emit_load(builder, otherwise, otherwise, home(reg));
    return otherwise;
}

/* Branches */

static const uint32_t JUMP = 0x14000000, CALL = 0x94000000, SYSCALL = 0xd4000001;
static const uint32_t JUMP_THROUGH = 0xd61f0000, CALL_THROUGH = 0xd63f0000, RETURN_TO = 0xd65f0000;

static inline uint32_t if_zero(int reg) { return 0xb4000000 | reg; }
static inline uint32_t if_not_zero(int reg) { return 0xb5000000 | reg; }
static inline uint32_t if_not_negative(int reg) { return 0xb6f80000 | reg; }

static inline uint32_t opposite(uint32_t branch) {
    return branch ^ (is_flag_branch(branch) ? 1 : 1 << 24);
}

/* The target must be in reach. */
static inline void aim_branch(uint8_t *site, const uint8_t *target) {
    uint32_t *word = (uint32_t *)site;
    *word = with_field(*word, distance_place(*word), distance_width(*word), (target - site) / WORD);
}

static inline void land(struct builder *builder, uint8_t *site) { aim_branch(site, builder->code); }

/* emit.c. The guest's conditional branch, made to test SPARE if its own register is kept. */
uint32_t emit_condition(struct builder *builder, const struct instruction *instruction);
/* A conditional branch that `arch_link` can aim anywhere in the cache. */
uint8_t *emit_far_branch(struct builder *builder, uint32_t branch);

/* record.c. The target is in SOUGHT. */
void emit_target_record(struct builder *builder);

/* A mark's `borrowed` has a bit for each borrowed register, and these for lent ones. */
static inline uint16_t lent_bit(int reg) { return 1 << (reg == SPARE ? BORROWABLE : reg); }
