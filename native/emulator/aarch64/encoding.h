/* The fields of an instruction, and the patterns that both the decoder and the emitter know. */
#pragma once
#include "arch.h"

enum { WORD = 4 };

/* Where registers are named: the result or datum, the base, the second datum, and the index. */
enum { RT = 0, RN = 5, RT2 = 10, RM = 16 };

static inline uint32_t field(uint32_t word, int lowest, int width) {
    return word >> lowest & ((1U << width) - 1);
}

static inline int64_t signed_field(uint32_t word, int lowest, int width) {
    return (int32_t)(word << (32 - lowest - width)) >> (32 - width);
}

static inline uint32_t with_field(uint32_t word, int lowest, int width, uint32_t value) {
    return word ^ (field(word, lowest, width) ^ field(value, 0, width)) << lowest;
}

static inline bool bit(uint32_t word, int position) { return word >> position & 1; }
static inline int register_at(uint32_t word, int place) { return field(word, place, 5); }

static inline uint32_t with_register(uint32_t word, int place, int reg) {
    return with_field(word, place, 5, reg);
}

static inline bool matches(uint32_t word, uint32_t mask, uint32_t pattern) {
    return (word & mask) == pattern;
}

/* The first word is the one that was decoded, even if another thread has rewritten it since. */
static inline uint32_t word_of(const struct instruction *instruction, int position) {
    return position ? ((const uint32_t *)instruction->bytes)[position] : instruction->arch.word;
}

static inline bool is_jump_or_call(uint32_t word) { return matches(word, 0x7c000000, 0x14000000); }
static inline bool is_flag_branch(uint32_t word) { return matches(word, 0xff000000, 0x54000000); }
static inline bool is_zero_branch(uint32_t word) { return matches(word, 0x7e000000, 0x34000000); }
static inline bool is_bit_branch(uint32_t word) { return matches(word, 0x7e000000, 0x36000000); }

/* Where a direct branch keeps its distance in words, and in how many bits. */
static inline int distance_place(uint32_t word) { return is_jump_or_call(word) ? 0 : 5; }

static inline int distance_width(uint32_t word) {
    return is_jump_or_call(word) ? 26 : is_bit_branch(word) ? 14 : 19;
}

static inline int64_t branch_distance(uint32_t word) {
    return WORD * signed_field(word, distance_place(word), distance_width(word));
}
