/* Finds an instruction's control flow, its memory access, and the registers that it may name.
 *
 * Naming a register too many only costs time. Anything that depends on its own address, and is not
 * known here, must be FLOW_UNSUPPORTED.
 */
#include "encoding.h"

enum { ALWAYS = 14, BLOCK_STEPS = 3 };

static void mention(struct instruction *out, int place) {
    out->arch.mentions |= 1U << register_at(out->arch.word, place);
}

static void mention_pair(struct instruction *out, int place) {
    out->arch.mentions |= 3U << register_at(out->arch.word, place);
}

static void set_access(struct instruction *out, bool loads, bool stores, int64_t displacement) {
    out->loads = loads;
    out->stores = stores;
    out->arch.base = register_at(out->arch.word, RN);
    out->arch.displacement = displacement;
}

static void set_index(struct instruction *out, int extend, int scale) {
    mention(out, RM);
    out->arch.index = register_at(out->arch.word, RM);
    out->arch.extend = extend;
    out->arch.scale = scale;
}

static void decode_exclusive_or_ordered(uint32_t word, struct instruction *out) {
    bool is_load = bit(word, 22), is_swap = bit(word, 21) && (bit(word, 23) || !bit(word, 31));
    set_access(out, is_swap || is_load, is_swap || !is_load, 0);
    mention(out, RM);
    mention(out, RT2);
    if (is_swap && !bit(word, 23)) mention_pair(out, RM), mention_pair(out, RT);
    if (!is_swap && !bit(word, 23)) out->arch.form = is_load ? LOAD_EXCLUSIVE : STORE_EXCLUSIVE;
}

static void decode_literal(uint32_t word, struct instruction *out) {
    out->arch.form = LITERAL;
    out->target = out->pc + WORD * signed_field(word, 5, 19);
    out->loads = bit(word, 26) || field(word, 30, 2) != 3;
}

static void decode_pair(uint32_t word, struct instruction *out) {
    bool is_vector = bit(word, 26), is_load = bit(word, 22), steps_after = field(word, 23, 2) == 1;
    int size = field(word, 30, 2), scale = 2 + (is_vector ? size : size >> 1);
    /* STGP counts in granules of tags. */
    if (!is_vector && !is_load && size == 1) scale = 4;
    if (!is_vector) mention(out, RT2);
    set_access(out, is_load, !is_load, steps_after ? 0 : signed_field(word, 15, 7) * (1 << scale));
}

static void decode_atomic(uint32_t word, struct instruction *out) {
    int operation = field(word, 12, 4);
    bool only_loads = operation == 12;
    mention(out, RM);
    set_access(out, true, !only_loads, 0);
    /* These move eight registers to a device, or change page tables. */
    if (operation > 8 && !only_loads) out->flow = FLOW_UNSUPPORTED;
}

static void decode_single(uint32_t word, struct instruction *out) {
    int size = field(word, 30, 2), operation = field(word, 22, 2), mode = field(word, 10, 2);
    bool is_vector = bit(word, 26), is_prefetch = !is_vector && size == 3 && operation == 2;
    bool is_store = is_vector ? !(operation & 1) : !operation;
    int scale = is_vector && operation & 2 ? 4 : size;
    set_access(out, !is_store && !is_prefetch, is_store, 0);
    if (bit(word, 24)) {
        out->arch.displacement = field(word, 10, 12) << scale;
    } else if (!bit(word, 21)) {
        out->arch.displacement = mode == 1 ? 0 : signed_field(word, 12, 9);
    } else if (mode == 0) {
        decode_atomic(word, out);
    } else if (mode == 2) {
        set_index(out, field(word, 13, 3), bit(word, 12) ? scale : 0);
    } else {
        /* The base of LDRAA is signed, and so no address. */
        out->loads = 1;
        out->stores = 0;
        out->arch.base = NO_REGISTER;
    }
}

static void decode_block_operation(uint32_t word, size_t available, struct instruction *out) {
    bool fills = field(word, 22, 2) == 3;
    int step_place = fills ? 14 : 22;
    out->flow = FLOW_UNSUPPORTED;
    if (available < BLOCK_STEPS * WORD) return;
    for (int step = 0; step < BLOCK_STEPS; step++)
        if (((const uint32_t *)out->bytes)[step] != with_field(word, step_place, 2, step)) return;
    out->flow = FLOW_PLAIN;
    out->length = BLOCK_STEPS * WORD;
    out->arch.form = fills ? BLOCK_FILL : BLOCK_COPY;
    out->loads = !fills;
    out->stores = 1;
    mention(out, RT);
    mention(out, RM);
}

/* Ordered accesses with an offset, block operations, memory tags, and 128-bit atomics. */
static void decode_later_access(uint32_t word, size_t available, struct instruction *out) {
    int operation = field(word, 22, 2), mode = field(word, 10, 2);
    bool is_store = bit(word, 26) ? !(operation & 1) : !operation;
    if (matches(word, 0xfb200c00, 0x19000400)) return decode_block_operation(word, available, out);
    if (matches(word, 0xff200000, 0xd9200000)) return;
    mention_pair(out, RT);
    if (bit(word, 21) || (mode && !bit(word, 26))) mention_pair(out, RM);
    if (bit(word, 21)) set_access(out, true, true, 0);
    else if (mode && !bit(word, 26)) set_access(out, operation & 1, !(operation & 1), 0);
    else set_access(out, !is_store, is_store, signed_field(word, 12, 9));
}

static void decode_access(uint32_t word, size_t available, struct instruction *out) {
    int group = field(word, 28, 2);
    if (!bit(word, 26)) mention(out, RT);
    if (group == 1 && !bit(word, 24)) return decode_literal(word, out);
    mention(out, RN);
    if (group == 3) {
        decode_single(word, out);
    } else if (group == 2) {
        decode_pair(word, out);
    } else if (group == 1) {
        decode_later_access(word, available, out);
    } else if (bit(word, 26)) {
        mention(out, RM);
        set_access(out, bit(word, 22), !bit(word, 22), 0);
    } else if (bit(word, 24)) {
        out->flow = FLOW_UNSUPPORTED;
    } else {
        decode_exclusive_or_ordered(word, out);
    }
}

static bool is_sve_prefetch(uint32_t word) {
    return matches(word, 0xbfa08010, 0x84200000) || matches(word, 0xffe08010, 0xc4608000) ||
           matches(word, 0xffc08010, 0x85c00000) || matches(word, 0xfe60e010, 0x8400c000) ||
           matches(word, 0xbe60e010, 0x8400e000);
}

/* Gathers and scatters count as one access, which the cache model does not see. */
static void decode_sve(uint32_t word, struct instruction *out) {
    out->arch.is_sve = true;
    mention(out, RT);
    mention(out, RN);
    mention(out, RM);
    /* PSEL names one of W12 to W15 in two bits. */
    if (matches(word, 0xff20c000, 0x25204000))
        out->arch.mentions |= 1U << (12 + field(word, 16, 2));
    if (!bit(word, 31) || is_sve_prefetch(word)) return;
    int group = field(word, 29, 2), mode = field(word, 13, 3);
    bool is_store = group == 3, is_contiguous_load = group == 1;
    set_access(out, !is_store, is_store, 0);
    if (matches(word, 0x9fc0a000, 0x85800000) && (is_store || !group))
        out->arch.vectors = signed_field(word, 16, 6) * 8 * bit(word, 14);
    else if (is_contiguous_load ? mode == 5 || mode == 7 : is_store && mode == 7)
        out->arch.vectors = signed_field(word, 16, 4);
    else if (is_contiguous_load ? !(mode & 1) || mode == 3 : is_store && (mode == 2 || mode == 3))
        set_index(out, EXTEND_NONE, field(word, 23, 2));
    else if (!is_contiguous_load && !matches(word, 0xfe408000, 0x84408000))
        out->arch.base = NO_REGISTER;
}

static enum flow indirect_flow(uint32_t word) {
    uint32_t either_key = word & ~(1U << 10);
    if (matches(word, 0xfffffc1f, 0xd65f0000) || either_key == 0xd65f0bff) return FLOW_RETURN;
    uint32_t as_jump = with_register(word, RN, 0) & ~(1U << 21);
    if (as_jump == 0xd61f0000 || matches(as_jump, 0xfffffbff, 0xd61f081f) ||
        matches(as_jump, 0xfffffbe0, 0xd71f0800))
        return bit(word, 21) ? FLOW_INDIRECT_CALL : FLOW_INDIRECT_JUMP;
    return FLOW_UNSUPPORTED;
}

static void decode_system(uint32_t word, struct instruction *out) {
    /* The dispatcher's system calls would end streaming mode, and with it the vectors' contents. */
    bool starts_sme = matches(word, 0xfffff9ff, 0xd503417f) || matches(word, ~31U, 0xd51b4240);
    bool signs_with_pc = word == 0xd50324ff;
    mention(out, RT);
    if (starts_sme || signs_with_pc) out->flow = FLOW_UNSUPPORTED;
    if (matches(word, 0xfffff0ff, 0xd503305f)) out->arch.form = CLEAR_EXCLUSIVE;
    /* DC ZVA, with which memset clears a line. */
    if (matches(word, ~31U, 0xd50b7420)) {
        out->stores = 1;
        if (register_at(word, RT) != ZERO) out->arch.base = register_at(word, RT);
    }
}

static void decode_control(uint32_t word, struct instruction *out) {
    out->target = out->pc + branch_distance(word);
    if (is_jump_or_call(word)) out->flow = bit(word, 31) ? FLOW_CALL : FLOW_JUMP;
    else if (is_zero_branch(word) || is_bit_branch(word)) out->flow = FLOW_CONDITIONAL;
    else if (is_flag_branch(word))
        out->flow = field(word, 0, 4) < ALWAYS ? FLOW_CONDITIONAL : FLOW_JUMP;
    else if (matches(word, 0xffe0001f, 0xd4000001)) out->flow = FLOW_SYSCALL;
    else if (matches(word, 0xffc00000, 0xd5000000)) decode_system(word, out);
    /* BRK and its kin report their own address, as a fault does. */
    else if (!matches(word, 0xff000000, 0xd4000000)) out->flow = indirect_flow(word);
}

static void decode_with_immediate(uint32_t word, struct instruction *out) {
    int group = field(word, 23, 3);
    mention(out, RT);
    if (group < 2) {
        int64_t distance = signed_field(word, 5, 19) * 4 + field(word, 29, 2);
        out->arch.form = ADDRESS;
        out->target = bit(word, 31) ? (out->pc & -4096ULL) + distance * 4096 : out->pc + distance;
    } else if (group != 5) {
        mention(out, RN);
    }
    if (group == 7) mention(out, RM);
    /* AUTIASPPC takes a label. */
    if (group == 7 && field(word, 29, 2)) out->flow = FLOW_UNSUPPORTED;
}

static void decode_with_registers(uint32_t word, struct instruction *out) {
    mention(out, RT);
    mention(out, RN);
    mention(out, RM);
    if (field(word, 24, 5) == 0x1b) mention(out, RT2);
    /* PACIASPPC and its kin sign with their own address, or name X15 without saying so. */
    if (matches(word, 0xffff8000, 0xdac18000)) out->flow = FLOW_UNSUPPORTED;
}

static void decode_vector(uint32_t word, struct instruction *out) {
    bool converts = matches(word, 0x5f20fc00, 0x1e200000) || matches(word, 0x5f200000, 0x1e000000);
    bool moves_element = matches(word, 0x9fe08400, 0x0e000400);
    if (converts || moves_element) mention(out, RT), mention(out, RN);
}

bool arch_decode(const uint8_t *bytes, size_t available, uint64_t pc, struct instruction *out) {
    if (available < WORD || pc % WORD) return false;
    uint32_t word = *(const uint32_t *)bytes, group = field(word, 25, 4);
    /* Translated code never changes the flags, so there is no need to know where they are dead. */
    *out = (struct instruction){
        .pc = pc,
        .bytes = bytes,
        .length = WORD,
        .flow = FLOW_PLAIN,
        .flags_use = FLAGS_MAYBE_READ,
        .arch = {.word = word, .base = NO_REGISTER, .index = NO_REGISTER},
    };
    bool is_undefined = !(word >> 16);
    if (matches(group, 5, 4)) decode_access(word, available, out);
    else if (matches(group, 14, 8)) decode_with_immediate(word, out);
    else if (matches(group, 14, 10)) decode_control(word, out);
    else if (matches(group, 7, 5)) decode_with_registers(word, out);
    else if (matches(group, 7, 7)) decode_vector(word, out);
    else if (group == 2) decode_sve(word, out);
    else if (!is_undefined) out->flow = FLOW_UNSUPPORTED;
    return true;
}
