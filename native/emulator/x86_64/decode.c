/* Finds an instruction's length, memory operand, control flow and use of the flags. */
#include "arch.h"

enum { LONGEST = 15 };
enum { ONE_BYTE, MAP_0F, MAP_0F38, MAP_0F3A, MAP_5 = 5, MAP_6, XOP_8 = 8, XOP_9, XOP_A };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum encoding { LEGACY, VEX, EVEX };

/* Operands by opcode, sixteen to a row. With a ModRM byte, memory is r: read, w: written,
 * m: modified, n: not accessed, g: as the group says; c: the byte always names registers.
 * Without one, '.' is valid and 'x' is not. */
static const char one_byte_operands[] =
    "mmrr..xxmmrr..xx" "mmrr..xxmmrr..xx" "mmrr..xxmmrr..xx" "mmrr..xxrrrr..xx"
    "xxxxxxxxxxxxxxxx" "................" "xxxrxxxx.r.r...." "................"
    "ggxgrrmmwwrrwnrw" "..........x....." "................" "................"
    "mm..xxww......x." "mmmmxxx.gggggggg" "..........x....." "x.xx..gg......gg";
static const char two_byte_operands[] =
    "ggrrx.....x.xn.r" "rwrwrrrwnnnnnnnn" "ccccxxxxrwrwrrrr" "......x.xxxxxxxx"
    "rrrrrrrrrrrrrrrr" "rrrrrrrrrrrrrrrr" "rrrrrrrrrrrrrrrr" "rrrrrrr.wrxxrrgw"
    "................" "wwwwwwwwwwwwwwww" "...rmmnn...mmmgr" "mmrmrrrrrngmrrrr"
    "mmrwrrrg........" "rrrrrrwrrrrrrrrr" "rrrrrrrwrrrrrrrr" "rrrrrrrrrrrrrrrn";

/* Immediates: b, w and d have 1, 2 and 4 bytes, e 3; z and v follow the operand size up to 4 and
 * 8 bytes; a is an address. */
static const char one_byte_immediates[] =
    "....bz......bz.." "....bz......bz.." "....bz......bz.." "....bz......bz.."
    "................" "................" "........zzbb...." "bbbbbbbbbbbbbbbb"
    "bz.b............" "................" "aaaa....bz......" "bbbbbbbbvvvvvvvv"
    "bbw...bze.w..b.." "................" "bbbbbbbbdd.b...." "................";
static const char two_byte_immediates[] =
    "...............b" "................" "................" "................"
    "................" "................" "................" "bbbb............"
    "dddddddddddddddd" "................" "....b.......b..." "..........b....."
    "..b.bbb........." "................" "................" "................";

/* x87 memory operands, by opcode and then the reg field. */
static const char x87_operands[] =
    "rrrrrrrr" "rnwwrrww" "rrrrrrrr" "rwwwnrnw" "rrrrrrrr" "rwwwrnww" "rrrrrrrr" "rwwwrrww";

struct reader {
    const uint8_t *bytes;
    size_t at, available;
    uint8_t encoding, prefix, extends_reg, vector_bytes, reg;
    bool broadcasts, has_memory;
};

/* Past the end it gives zeroes, and `at` shows the overrun. */
static uint8_t take(struct reader *reader) {
    return reader->at++ < reader->available ? reader->bytes[reader->at - 1] : 0;
}

static uint8_t peek(const struct reader *reader) {
    return reader->at < reader->available ? reader->bytes[reader->at] : 0;
}

static int64_t take_signed(struct reader *reader, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++) value |= (uint64_t)take(reader) << 8 * i;
    return size ? (int64_t)(value << (64 - 8 * size)) >> (64 - 8 * size) : 0;
}

static void apply_rex(struct reader *reader, struct arch_instruction *x86, uint8_t rex) {
    x86->wide = rex & 8;
    reader->extends_reg = rex & 4 ? 8 : 0;
    x86->extends_index = rex & 2;
    x86->extends_base = rex & 1;
}

static uint8_t take_prefixes(struct reader *reader, struct arch_instruction *x86) {
    for (uint8_t rex = 0;;) {
        uint8_t byte = take(reader);
        if (byte == 0x66) x86->narrow = true;
        else if (byte == 0x67) x86->short_address = true;
        else if (byte == 0x64 || byte == 0x65) x86->segment = byte;
        else if (byte == 0xf2 || byte == 0xf3)
            reader->prefix = byte == 0xf3 ? PREFIX_F3 : PREFIX_F2;
        else if ((byte & 0xf0) != 0x40 && (byte & 0xe7) != 0x26 && byte != 0xf0) {
            apply_rex(reader, x86, rex);
            x86->repeats = reader->prefix;
            if (!reader->prefix && x86->narrow) reader->prefix = PREFIX_66;
            return byte;
        }
        /* REX counts only directly before the opcode. */
        rex = (byte & 0xf0) == 0x40 ? byte : 0;
    }
}

/* VEX, XOP and EVEX. False for a map or for register numbers that we do not know. */
static bool take_vector_prefix(struct reader *reader, struct arch_instruction *x86, uint8_t lead) {
    uint8_t first = take(reader), second = lead == 0xc5 ? first & 0x7f : take(reader);
    uint8_t extensions = ~first >> 5 & (lead == 0xc5 ? 4 : 7);
    apply_rex(reader, x86, extensions | (second >> 4 & 8));
    x86->map = lead == 0xc5 ? MAP_0F : first & (lead == 0x62 ? 0x0f : 0x1f);
    x86->mentions |= 1 << (~second >> 3 & 15);
    reader->prefix = second & 3;
    reader->encoding = lead == 0x62 ? EVEX : VEX;
    if (lead == 0x8f) return x86->map >= XOP_8 && x86->map <= XOP_A;
    if (lead != 0x62) return x86->map >= MAP_0F && x86->map <= MAP_0F3A;
    uint8_t third = take(reader);
    reader->vector_bytes = 16 << (third >> 5 & 3);
    reader->broadcasts = third & 0x10;
    return second & 4 && x86->map >= MAP_0F && x86->map <= MAP_6 && x86->map != 4;
}

static bool is_among(uint8_t opcode, const char *opcodes) {
    for (; *opcodes; opcodes++)
        if ((uint8_t)*opcodes == opcode) return true;
    return false;
}

static bool has_vector_index(const struct reader *reader, const struct arch_instruction *x86) {
    return reader->encoding != LEGACY && x86->map == MAP_0F38 &&
           is_among(x86->opcode, "\x90\x91\x92\x93\xa0\xa1\xa2\xa3\xc6\xc7");
}

static void take_modrm(struct reader *reader, struct arch_instruction *x86, bool registers_only) {
    x86->modrm_at = reader->at;
    uint8_t modrm = take(reader), mod = modrm >> 6, base = modrm & 7;
    reader->reg = modrm >> 3 & 7;
    x86->mentions |= 1 << (reader->reg | reader->extends_reg);
    reader->has_memory = mod != 3 && !registers_only;
    if (reader->has_memory && base == RSP) {
        uint8_t sib = take(reader), index = (sib >> 3 & 7) | x86->extends_index << 3;
        if (index != RSP && !has_vector_index(reader, x86)) x86->index = index;
        x86->scale = sib >> 6;
        base = sib & 7;
    }
    bool has_base = !reader->has_memory || mod || base != RBP;
    if (has_base) x86->base = base | x86->extends_base << 3;
    x86->mentions |= 1 << x86->base | 1 << x86->index;
    if (!reader->has_memory) return;
    x86->rip_relative = !has_base && (modrm & 7) == RBP;
    x86->displacement = take_signed(reader, mod == 1 ? 1 : mod == 2 || !has_base ? 4 : 0);
    /* Right for whole vectors and broadcasts. Only the cache model uses the result. */
    if (mod == 1 && reader->encoding == EVEX)
        x86->displacement *= reader->broadcasts ? 4 << x86->wide : reader->vector_bytes;
}

static char group_operand(const struct reader *reader, const struct arch_instruction *x86) {
    uint8_t reg = reader->reg, opcode = x86->opcode;
    if (x86->map == ONE_BYTE) {
        if (opcode <= 0x83) return "mmmmmmmr"[reg];
        if (opcode <= 0xdf) return x87_operands[(opcode - 0xd8) * 8 + reg];
        return (opcode <= 0xf7 ? "rrmmrrrr" : "mmrrrrrn")[reg];
    }
    switch (opcode) {
    case 0x00: return "wwrrrrrn"[reg];
    case 0x01: return "wwrrwmrn"[reg];
    case 0x7e: return reader->prefix == PREFIX_F3 ? 'r' : 'w';
    case 0xae: return reader->prefix ? "nnnnrnnn"[reg] : "wrrwwrwn"[reg];
    case 0xba: return "nnnnrmmm"[reg];
    default: return "nmnrwwrw"[reg];
    }
}

static char operand_kind(const struct reader *reader, const struct arch_instruction *x86) {
    uint8_t opcode = x86->opcode;
    bool legacy = reader->encoding == LEGACY;
    switch (x86->map) {
    case ONE_BYTE:
        return one_byte_operands[opcode];
    case MAP_0F:
        if (legacy || is_among(opcode, "\x77\x7e\xae")) return two_byte_operands[opcode];
        return is_among(opcode, "\x11\x13\x17\x29\x2b\x7f\x91\xd6\xe7") ? 'w' : 'r';
    case MAP_0F38:
        if (legacy) return opcode == 0xf1 && reader->prefix != PREFIX_F2 ? 'w' : 'r';
        /* EVEX's narrowing moves. */
        if (reader->prefix == PREFIX_F3 && opcode >= 0x10 && opcode < 0x36 && (opcode & 15) < 6)
            return 'w';
        return is_among(opcode, "\x2e\x2f\x63\x8a\x8b\x8e\xa0\xa1\xa2\xa3") ? 'w' : 'r';
    case MAP_0F3A:
        return is_among(opcode, "\x14\x15\x16\x17\x19\x1b\x1d\x39\x3b") ? 'w' : 'r';
    case MAP_5:
        return opcode == 0x11 || opcode == 0x7e ? 'w' : 'r';
    default:
        return 'r';
    }
}

static int immediate_size(const struct reader *reader, const struct arch_instruction *x86) {
    char kind = x86->map == MAP_0F3A || x86->map == XOP_8 ? 'b' : x86->map == XOP_A ? 'd' : '.';
    if (x86->map == ONE_BYTE) {
        kind = one_byte_immediates[x86->opcode];
        /* test, alone in its group. */
        if (is_among(x86->opcode, "\xf6\xf7") && reader->reg < 2) kind = "bz"[x86->opcode & 1];
    } else if (x86->map == MAP_0F) {
        kind = two_byte_immediates[x86->opcode];
        /* extrq and insertq. */
        if (x86->opcode == 0x78 && reader->encoding == LEGACY && reader->prefix) kind = 'w';
    }
    switch (kind) {
    case 'b': return 1;
    case 'w': return 2;
    case 'e': return 3;
    case 'd': return 4;
    case 'z': return x86->narrow && !x86->wide ? 2 : 4;
    case 'v': return x86->wide ? 8 : x86->narrow ? 2 : 4;
    case 'a': return x86->short_address ? 4 : 8;
    default: return 0;
    }
}

/* Also notes the memory that these instructions use without naming it. */
static enum flow one_byte_flow(const struct reader *reader, struct arch_instruction *x86,
                               int64_t immediate) {
    switch (x86->opcode) {
    case 0x50 ... 0x57: case 0x68: case 0x6a: case 0x9c: case 0xc8:
        x86->stack_use = STORES;
        return FLOW_PLAIN;
    case 0x58 ... 0x5f: case 0x8f: case 0x9d:
        x86->stack_use = LOADS;
        return FLOW_PLAIN;
    case 0xc9: case 0xd7: /* leave, xlat */
        x86->base = x86->opcode == 0xc9 ? RBP : RBX;
        x86->operand_use = LOADS;
        return FLOW_PLAIN;
    case 0xa0 ... 0xa3:
        x86->displacement = immediate;
        x86->operand_use = x86->opcode & 2 ? STORES : LOADS;
        return FLOW_PLAIN;
    case 0xa4 ... 0xa7: /* movs, cmps */
        x86->source_use = LOADS;
        x86->destination_use = x86->opcode & 2 ? LOADS : STORES;
        return FLOW_PLAIN;
    case 0xaa: case 0xab: case 0xae: case 0xaf: /* stos, scas */
        x86->destination_use = x86->opcode & 4 ? LOADS : STORES;
        return FLOW_PLAIN;
    case 0xac: case 0xad: /* lods */
        x86->source_use = LOADS;
        return FLOW_PLAIN;
    case 0x70 ... 0x7f: case 0xe0 ... 0xe3:
        return FLOW_CONDITIONAL;
    case 0xe9: case 0xeb:
        return FLOW_JUMP;
    case 0xe8:
        x86->stack_use = STORES;
        return FLOW_CALL;
    case 0xc2: case 0xc3:
        x86->stack_use = LOADS;
        return FLOW_RETURN;
    case 0xcc: case 0xf1:
        return FLOW_TRAP;
    case 0xca: case 0xcb: case 0xcd: case 0xcf: /* far returns, int */
        return FLOW_UNSUPPORTED;
    case 0xc7: /* xbegin */
        return reader->reg == 7 ? FLOW_UNSUPPORTED : FLOW_PLAIN;
    case 0xff:
        if (reader->reg == 2 || reader->reg == 6) x86->stack_use = STORES;
        if (reader->reg == 3 || reader->reg == 5) return FLOW_UNSUPPORTED;
        if (reader->reg == 2) return FLOW_INDIRECT_CALL;
        return reader->reg == 4 ? FLOW_INDIRECT_JUMP : FLOW_PLAIN;
    default:
        return FLOW_PLAIN;
    }
}

static enum flow two_byte_flow(struct arch_instruction *x86) {
    switch (x86->opcode) {
    case 0x05:
        return FLOW_SYSCALL;
    case 0x07: case 0x34: case 0x35: /* sysret, sysenter, sysexit */
        return FLOW_UNSUPPORTED;
    case 0x80 ... 0x8f:
        return FLOW_CONDITIONAL;
    case 0xa0: case 0xa1: case 0xa8: case 0xa9: /* push and pop of FS and GS */
        x86->stack_use = x86->opcode & 1 ? LOADS : STORES;
        return FLOW_PLAIN;
    default:
        return FLOW_PLAIN;
    }
}

/* Only the common instructions are told apart. For the rest, FLAGS_MAYBE_READ is always safe. */
static enum flags_use flags_use(const struct reader *reader, const struct arch_instruction *x86) {
    uint8_t opcode = x86->opcode;
    if (x86->map == MAP_0F &&
        is_among(opcode, "\x10\x11\x1e\x1f\x28\x29\x57\x6f\x7f\xb6\xb7\xbe\xbf\xef"))
        return FLAGS_NOT_READ;
    if (x86->map != ONE_BYTE) return FLAGS_MAYBE_READ;
    switch (opcode) {
    case 0x00 ... 0x0d: case 0x20 ... 0x3d: case 0x84: case 0x85: case 0xa8: case 0xa9:
        return FLAGS_OVERWRITTEN;
    case 0x80 ... 0x83: /* adc and sbb read the carry */
        return reader->reg >> 1 == 1 ? FLAGS_MAYBE_READ : FLAGS_OVERWRITTEN;
    case 0xf6: case 0xf7:
        return reader->reg == 0 || reader->reg == 3 ? FLAGS_OVERWRITTEN : FLAGS_NOT_READ;
    case 0xc0: case 0xc1: case 0xd0 ... 0xd3: /* so do rcl and rcr */
        return reader->reg >> 1 == 1 ? FLAGS_MAYBE_READ : FLAGS_NOT_READ;
    case 0x50 ... 0x5f: case 0x63: case 0x68 ... 0x6b: case 0x86 ... 0x8b: case 0x8d:
    case 0x90 ... 0x99: case 0xb0 ... 0xbf: case 0xc6: case 0xc7: case 0xe8: case 0xe9: case 0xeb:
    case 0xfe: case 0xff:
        return FLAGS_NOT_READ;
    default:
        return FLAGS_MAYBE_READ;
    }
}

static bool take_opcode(struct reader *reader, struct arch_instruction *x86) {
    uint8_t byte = take_prefixes(reader, x86);
    x86->opcode_at = reader->at - 1;
    if (byte == 0xc4 || byte == 0xc5 || byte == 0x62 || (byte == 0x8f && peek(reader) & 0x18)) {
        if (!take_vector_prefix(reader, x86, byte)) return false;
        byte = take(reader);
    } else if (byte == 0x0f) {
        byte = take(reader);
        x86->map = byte == 0x38 ? MAP_0F38 : byte == 0x3a ? MAP_0F3A : MAP_0F;
        if (x86->map != MAP_0F) byte = take(reader);
    }
    x86->opcode = byte;
    return true;
}

static int count_uses(const struct arch_instruction *x86, int use) {
    return !!(x86->operand_use & use) + !!(x86->stack_use & use) + !!(x86->source_use & use) +
           !!(x86->destination_use & use);
}

bool arch_decode(const uint8_t *bytes, size_t available, uint64_t pc, struct instruction *out) {
    struct reader reader = {.bytes = bytes, .available = available < LONGEST ? available : LONGEST};
    struct arch_instruction *x86 = &out->arch;
    *x86 = (struct arch_instruction){.base = NO_REGISTER, .index = NO_REGISTER};
    if (!take_opcode(&reader, x86)) return false;
    char kind = operand_kind(&reader, x86);
    if (kind == 'x') return false;
    if (kind != '.') take_modrm(&reader, x86, kind == 'c');
    /* push, pop, xchg, mov and bswap name a register in the opcode. */
    else if (x86->extends_base) x86->mentions |= 1 << (8 | (x86->opcode & 7));
    if (kind == 'g') kind = group_operand(&reader, x86);
    if (reader.has_memory)
        x86->operand_use = is_among(kind, "rm") * LOADS | is_among(kind, "wm") * STORES;
    x86->immediate_at = reader.at;
    int64_t immediate = take_signed(&reader, immediate_size(&reader, x86));
    if (reader.at > reader.available) return false;

    out->pc = pc;
    out->bytes = bytes;
    out->length = reader.at;
    out->target = pc + reader.at + immediate;
    if (x86->rip_relative) x86->displacement += pc + reader.at;
    if (x86->rip_relative && x86->short_address) x86->displacement &= UINT32_MAX;
    out->flow = FLOW_PLAIN;
    if (x86->map == ONE_BYTE) out->flow = one_byte_flow(&reader, x86, immediate);
    else if (x86->map == MAP_0F && reader.encoding == LEGACY) out->flow = two_byte_flow(x86);
    /* AMD and Intel disagree on 16-bit branches. We resume after a system call by its length. */
    if ((out->flow >= FLOW_JUMP && x86->narrow && !x86->wide) ||
        (out->flow == FLOW_SYSCALL && out->length != SYSCALL_LENGTH))
        out->flow = FLOW_UNSUPPORTED;
    out->flags_use = flags_use(&reader, x86);
    out->loads = count_uses(x86, LOADS);
    out->stores = count_uses(x86, STORES);
    return true;
}
