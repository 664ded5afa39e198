/* Named helpers for the few host instructions that we emit. None changes the flags unless it says.
 */
#pragma once
#include "arch.h"

enum {
    /* Translated code keeps two registers (lend.c). This one holds the target of a lookup. */
    SCRATCH = R10,
    /* The other is the records' cursor, or a second scratch register if nothing is recorded. */
    CURSOR = R11,
    SPARE = R11,
    KEPT = 1 << R10 | 1 << R11,
    /* A mark's `borrowed` has a bit for each register. These two are never borrowed, so their bits
     * say that the cursor is in the context, and that the stack pointer is one slot too low. The
     * bit of a kept register says that it is lent. */
    CURSOR_PARKED = 1 << RAX,
    STACK_PUSHED = 1 << RSP,
    LOOKUPS = 1 << 16,
    RED_ZONE = 128,
    JUMP_LENGTH = 5,
};

enum { ABOVE_OR_EQUAL = 3 };

struct address {
    uint8_t base, index, scale;
    int64_t displacement;
};

static inline struct address at(int base, int64_t displacement) {
    return (struct address){base, NO_REGISTER, 0, displacement};
}

/* Within 2 GiB of the code, or of address 0. */
static inline struct address absolute(const void *place) { return at(NO_REGISTER, (int64_t)place); }

static inline bool fits_8(int64_t value) { return value == (int8_t)value; }
static inline bool fits_32(int64_t value) { return value == (int32_t)value; }

static inline bool is_recording(const struct context *context) {
    return context->features & RECORDING;
}

static inline bool is_in_reach(const struct builder *builder, int64_t address) {
    int64_t distance = address - (int64_t)builder->context->cache;
    return fits_32(distance) && fits_32(distance - CACHE_SIZE);
}

static inline void emit_byte(struct builder *builder, uint8_t byte) { *builder->code++ = byte; }

/* It writes eight bytes whatever the size, so it is only for the end of the code. */
static inline void emit_number(struct builder *builder, uint64_t value, int size) {
    __builtin_memcpy(builder->code, &value, sizeof value);
    builder->code += size;
}

static inline void emit_bytes(struct builder *builder, const uint8_t *bytes, int count) {
    for (int i = 0; i < count; i++) emit_byte(builder, bytes[i]);
}

/* `opcode` may have 0F in its high byte. */
static inline void emit_opcode(struct builder *builder, bool wide, int opcode, int reg, int index,
                               int base) {
    uint8_t rex = wide << 3 | (reg >> 3 & 1) << 2 | (index >> 3 & 1) << 1 | (base >> 3 & 1);
    if (rex) emit_byte(builder, 0x40 | rex);
    if (opcode >> 8) emit_byte(builder, opcode >> 8);
    emit_byte(builder, opcode);
}

/* `trailing` is the size of the immediate that follows. */
static inline void emit_operand(struct builder *builder, int reg, struct address address,
                                int trailing) {
    int64_t displacement = address.displacement;
    bool has_base = address.base != NO_REGISTER, has_index = address.index != NO_REGISTER;
    reg = (reg & 7) << 3;
    if (!has_base && !has_index && !fits_32(displacement)) {
        emit_byte(builder, reg | RBP);
        return emit_number(builder, displacement - (int64_t)(builder->code + 4 + trailing), 4);
    }
    int base = has_base ? address.base & 7 : RBP;
    int mod = !has_base || (!displacement && base != RBP) ? 0 : fits_8(displacement) ? 1 : 2;
    bool needs_sib = has_index || !has_base || base == RSP;
    emit_byte(builder, mod << 6 | reg | (needs_sib ? RSP : base));
    if (needs_sib)
        emit_byte(builder, address.scale << 6 | (has_index ? address.index & 7 : RSP) << 3 | base);
    emit_number(builder, displacement, mod == 1 ? 1 : mod == 2 || !has_base ? 4 : 0);
}

static inline void emit_address_prefixes(struct builder *builder,
                                         const struct arch_instruction *x86) {
    if (x86->segment) emit_byte(builder, x86->segment);
    if (x86->short_address) emit_byte(builder, 0x67);
}

static inline void emit_with_memory(struct builder *builder, bool wide, int opcode, int reg,
                                    struct address address, int trailing) {
    emit_opcode(builder, wide, opcode, reg, address.index, address.base);
    emit_operand(builder, reg, address, trailing);
}

static inline void emit_with_register(struct builder *builder, bool wide, int opcode, int reg,
                                      int other) {
    emit_opcode(builder, wide, opcode, reg, 0, other);
    emit_byte(builder, 0xc0 | (reg & 7) << 3 | (other & 7));
}

static inline void emit_load(struct builder *builder, int reg, struct address from) {
    emit_with_memory(builder, true, 0x8b, reg, from, 0);
}

/* Zero-extends 1, 2, 4 or 8 bytes. */
static inline void emit_load_sized(struct builder *builder, int reg, struct address from,
                                   int size) {
    emit_with_memory(builder, size == 8,
                     size >= 4   ? 0x8b
                     : size == 2 ? 0x0fb7
                                 : 0x0fb6,
                     reg, from, 0);
}

static inline void emit_store(struct builder *builder, struct address to, int reg) {
    emit_with_memory(builder, true, 0x89, reg, to, 0);
}

/* Of 1, 2 or 4 bytes. */
static inline void emit_store_number(struct builder *builder, struct address to, uint32_t value,
                                     int size) {
    if (size == 2) emit_byte(builder, 0x66);
    emit_with_memory(builder, false, size == 1 ? 0xc6 : 0xc7, 0, to, size);
    emit_number(builder, value, size);
}

static inline void emit_store_condition(struct builder *builder, struct address to, int condition) {
    emit_with_memory(builder, false, 0x0f90 | condition, 0, to, 0);
}

static inline void emit_lea(struct builder *builder, int reg, struct address address) {
    emit_with_memory(builder, true, 0x8d, reg, address, 0);
}

static inline void emit_lea_32(struct builder *builder, int reg, struct address address) {
    emit_with_memory(builder, false, 0x8d, reg, address, 0);
}

static inline void emit_step(struct builder *builder, int reg, int amount) {
    emit_lea(builder, reg, at(reg, amount));
}

static inline void emit_move(struct builder *builder, int to, int from) {
    emit_with_register(builder, true, 0x8b, to, from);
}

static inline void emit_move_low_16(struct builder *builder, int to, int from) {
    emit_with_register(builder, false, 0x0fb7, to, from);
}

static inline void emit_move_low_8(struct builder *builder, int to, int from) {
    emit_with_register(builder, false, 0x0fb6, to, from);
}

static inline void emit_swap_bytes_32(struct builder *builder, int reg) {
    emit_opcode(builder, false, 0x0fc8 | (reg & 7), 0, 0, reg);
}

static inline void emit_constant(struct builder *builder, int reg, uint64_t value) {
    emit_opcode(builder, value >> 32, 0xb8 | (reg & 7), 0, 0, reg);
    emit_number(builder, value, value >> 32 ? 8 : 4);
}

/* Changes the flags. */
static inline void emit_add_to_memory(struct builder *builder, struct address to, int amount) {
    int size = fits_8(amount) ? 1 : 4;
    emit_with_memory(builder, true, size == 1 ? 0x83 : 0x81, 0, to, size);
    emit_number(builder, amount, size);
}

/* Changes the flags. */
static inline void emit_compare_32(struct builder *builder, int reg, uint32_t value) {
    emit_with_register(builder, false, 0x81, 7, reg);
    emit_number(builder, value, 4);
}

/* Changes the flags. */
static inline void emit_align_stack(struct builder *builder) {
    emit_with_register(builder, true, 0x83, 4, RSP);
    emit_byte(builder, -16);
}

static inline void emit_push(struct builder *builder, struct address from) {
    emit_with_memory(builder, false, 0xff, 6, from, 0);
}

static inline void emit_push_number(struct builder *builder, int32_t value) {
    emit_byte(builder, 0x68);
    emit_number(builder, value, 4);
}

static inline void emit_pop(struct builder *builder, struct address to) {
    emit_with_memory(builder, false, 0x8f, 0, to, 0);
}

static inline void emit_push_flags(struct builder *builder) { emit_byte(builder, 0x9c); }
static inline void emit_pop_flags(struct builder *builder) { emit_byte(builder, 0x9d); }
static inline void emit_clear_direction(struct builder *builder) { emit_byte(builder, 0xfc); }
static inline void emit_syscall(struct builder *builder) { emit_number(builder, 0x050f, 2); }

static inline void emit_return(struct builder *builder, uint16_t popped) {
    emit_byte(builder, popped ? 0xc2 : 0xc3);
    emit_number(builder, popped, popped ? 2 : 0);
}

static inline void emit_jump_through(struct builder *builder, struct address place) {
    emit_with_memory(builder, false, 0xff, 4, place, 0);
}

static inline void emit_call_register(struct builder *builder, int reg) {
    emit_with_register(builder, false, 0xff, 2, reg);
}

/* A site is the address just after a branch's displacement. */
static inline uint8_t *emit_branch(struct builder *builder, int opcode) {
    emit_opcode(builder, false, opcode, 0, 0, 0);
    return builder->code += 4;
}

static inline uint8_t *emit_jump(struct builder *builder) { return emit_branch(builder, 0xe9); }
static inline uint8_t *emit_call(struct builder *builder) { return emit_branch(builder, 0xe8); }

static inline uint8_t *emit_jump_if(struct builder *builder, int condition) {
    return emit_branch(builder, 0x0f80 | condition);
}

/* Short branches, which `land` aims at the end of the code. */
static inline uint8_t *emit_short(struct builder *builder, uint8_t opcode) {
    emit_number(builder, opcode, 2);
    return builder->code;
}

static inline uint8_t *emit_skip(struct builder *builder) { return emit_short(builder, 0xeb); }
static inline uint8_t *emit_skip_if_rcx_zero(struct builder *builder) {
    return emit_short(builder, 0xe3);
}
/* `loop`: it takes 1 from RCX, and branches unless that leaves zero. */
static inline uint8_t *emit_skip_unless_rcx_one(struct builder *builder) {
    return emit_short(builder, 0xe2);
}
static inline void land(struct builder *builder, uint8_t *skip) { skip[-1] = builder->code - skip; }

/* The start of a long no-op whose last five bytes are the jump that is emitted next. So a short
 * branch can reach a far target, and code that falls through has nothing to jump over. */
static inline void emit_cover_for_jump(struct builder *builder) {
    emit_number(builder, 0x841f0f, 3);
}

/* The same for a move between registers and a jump, which become a constant that SCRATCH takes. */
static inline void emit_cover_for_move_and_jump(struct builder *builder) {
    emit_opcode(builder, true, 0xb8 | (SCRATCH & 7), 0, 0, SCRATCH);
}

static inline struct address home(const struct builder *builder, int reg) {
    return absolute(&builder->context->registers.general[reg]);
}

static inline void emit_spill(struct builder *builder, int reg) {
    emit_store(builder, home(builder, reg), reg);
}

static inline void emit_unspill(struct builder *builder, int reg) {
    emit_load(builder, reg, home(builder, reg));
}

/* lend.c: these go around an instruction that may name the registers in `mentions`. */
uint16_t emit_lend(struct builder *builder, uint16_t mentions);
void emit_take_back(struct builder *builder, uint16_t mentions, bool changed);
/* emit.c */
void emit_lookup_start(struct builder *builder, bool records);
void emit_lookup_end(struct builder *builder, bool records);
/* record.c */
void emit_target_record(struct builder *builder);
