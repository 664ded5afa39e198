/* Host code that writes records for the models. */
#include "assembler.h"

enum { KIND_BYTE = RECORD_KIND_SHIFT / 8, DETAIL_BYTE = RECORD_DETAIL_SHIFT / 8 };

static struct address last_record(const struct builder *builder, int byte) {
    return at(CURSOR, (builder->records - 1) * 8 + byte);
}

static void emit_register_record(struct builder *builder, int reg) {
    builder->records++;
    emit_store(builder, last_record(builder, 0), reg);
}

static void emit_kind(struct builder *builder, enum record_kind kind, uint8_t detail) {
    emit_store_number(builder, last_record(builder, KIND_BYTE), detail << 8 | kind, 2);
}

void arch_emit_record(struct builder *builder, uint64_t record) {
    emit_constant(builder, SCRATCH, record);
    emit_register_record(builder, SCRATCH);
}

static void emit_access(struct builder *builder, struct address address, bool is_short, int use) {
    uint16_t mentions = 1 << address.base | 1 << address.index;
    if (!mentions) {
        arch_emit_record(builder, is_short ? (uint32_t)address.displacement : address.displacement);
    } else if (address.index == NO_REGISTER && !address.displacement && !is_short &&
               address.base != SCRATCH && address.base != CURSOR) {
        emit_register_record(builder, address.base);
    } else {
        emit_lend(builder, mentions);
        (is_short ? emit_lea_32 : emit_lea)(builder, SCRATCH, address);
        emit_take_back(builder, mentions, false);
        emit_register_record(builder, SCRATCH);
    }
    if (use == STORES && builder->context->features & TELL_STORES_APART)
        emit_store_number(builder, last_record(builder, DETAIL_BYTE), RECORD_STORE, 1);
}

static void emit_string_access(struct builder *builder, const struct arch_instruction *x86, int reg,
                               int use) {
    emit_access(builder, at(reg, 0), x86->short_address, use);
    /* How far cmps and scas go is not known beforehand. */
    if (!x86->repeats || x86->destination_use == LOADS || x86->short_address) return;
    emit_register_record(builder, RCX);
    emit_kind(builder, RECORD_SPAN, !(x86->opcode & 1) ? 0 : x86->wide ? 3 : x86->narrow ? 1 : 2);
}

void arch_emit_access_records(struct builder *builder, const struct instruction *instruction) {
    const struct arch_instruction *x86 = &instruction->arch;
    struct address operand = {x86->base, x86->index, x86->scale, x86->displacement};
    /* Thread-local data always hits. So does the top of the stack, but for calls and returns, which
     * keep its lines in the cache. */
    bool is_stack_top = x86->base == RSP && x86->index == NO_REGISTER &&
                        x86->displacement < 1 << LINE_SHIFT;
    if (x86->operand_use && !x86->segment && !is_stack_top)
        emit_access(builder, operand, x86->short_address, x86->operand_use);
    if (x86->stack_use && instruction->flow != FLOW_PLAIN)
        emit_access(builder, at(RSP, x86->stack_use == STORES ? -8 : 0), false, x86->stack_use);
    if (x86->source_use) emit_string_access(builder, x86, RSI, x86->source_use);
    if (x86->destination_use) emit_string_access(builder, x86, RDI, x86->destination_use);
}

void arch_emit_outcome_record(struct builder *builder, const struct instruction *instruction) {
    /* loop and jrcxz test no flag, and are taken to be predicted. */
    if (instruction->arch.opcode >= 0xe0) return;
    arch_emit_record(builder, RECORD(RECORD_CONDITIONAL, builder->place));
    emit_store_condition(builder, last_record(builder, DETAIL_BYTE), instruction->arch.opcode & 15);
}

/* The target is in SCRATCH, and RCX is free. */
void emit_target_record(struct builder *builder) {
    if (!(builder->context->features & MODEL_BRANCHES)) return;
    emit_constant(builder, RCX, RECORD(RECORD_INDIRECT, builder->place));
    emit_register_record(builder, RCX);
    emit_register_record(builder, SCRATCH);
    emit_kind(builder, RECORD_TARGET, 0);
}

void arch_emit_commit(struct builder *builder) {
    if (builder->records) emit_step(builder, CURSOR, builder->records * 8);
    builder->records = 0;
}

/* The records lie near the start of an aligned span, so the low halves of addresses compare. */
uint8_t *arch_emit_drain_check(struct builder *builder, bool flags_dead) {
    uint32_t limit = (uint64_t)&builder->context->records[RECORDS_BEFORE_DRAIN];
    if (flags_dead) {
        emit_compare_32(builder, CURSOR, limit);
        return emit_jump_if(builder, ABOVE_OR_EQUAL);
    }
    /* The top byte of the difference is zero once the limit is reached. */
    emit_move(builder, SCRATCH, RCX);
    emit_lea_32(builder, RCX, at(CURSOR, (int32_t)-limit));
    emit_swap_bytes_32(builder, RCX);
    emit_move_low_8(builder, RCX, RCX);
    uint8_t *full = emit_skip_if_rcx_zero(builder);
    emit_move(builder, RCX, SCRATCH);
    emit_cover_for_move_and_jump(builder);
    land(builder, full);
    emit_move(builder, RCX, SCRATCH);
    return emit_jump(builder);
}
