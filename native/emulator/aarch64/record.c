/* Host code that writes records for the models. */
#include "assembler.h"
#include "native.h"

enum { TOP_HALF = RECORD_KIND_SHIFT / 16, DETAIL_IN_TOP_HALF = RECORD_DETAIL_SHIFT % 16 };

static void emit_register_record(struct builder *builder, int reg) {
    emit_store(builder, reg, CURSOR, 8 * builder->records++);
}

void arch_emit_record(struct builder *builder, uint64_t record) {
    emit_number(builder, SCRATCH, record);
    emit_register_record(builder, SCRATCH);
}

static void emit_record_of_kind(struct builder *builder, int reg, enum record_kind kind) {
    emit_move(builder, SCRATCH, reg);
    emit_set_half(builder, SCRATCH, TOP_HALF, kind);
    emit_register_record(builder, SCRATCH);
}

static void emit_access(struct builder *builder, int address, bool only_stores) {
    if (only_stores && builder->context->features & TELL_STORES_APART) {
        emit_set_bit(builder, SCRATCH, address, RECORD_DETAIL_SHIFT + __builtin_ctz(RECORD_STORE));
        address = SCRATCH;
    }
    emit_register_record(builder, address);
}

/* Returns the register that holds the address. */
static int emit_effective_address(struct builder *builder, const struct arch_instruction *arm) {
    int base = emit_read(builder, arm->base, SCRATCH);
    if (arm->index != NO_REGISTER)
        emit_indexed(builder, SCRATCH, base, emit_read(builder, arm->index, SPARE), arm->extend,
                     arm->scale);
    else if (arm->vectors && has_sve()) emit_add_vectors(builder, SCRATCH, base, arm->vectors);
    else if (arm->displacement || base == SP) emit_sum(builder, SCRATCH, base, arm->displacement);
    else return base;
    return SCRATCH;
}

static void emit_span(struct builder *builder, uint32_t word, int place, bool stores) {
    emit_access(builder, emit_read(builder, register_at(word, place), SCRATCH), stores);
    emit_record_of_kind(builder, emit_read(builder, register_at(word, RN), SCRATCH), RECORD_SPAN);
}

/* It always hits. Pushes, and the saving and loading of return addresses, keep it in the cache. */
static bool is_stack_top(const struct arch_instruction *arm) {
    return arm->base == SP && arm->index == NO_REGISTER && !arm->vectors &&
           (uint32_t)arm->displacement < 1 << LINE_SHIFT && !bit(arm->mentions, X30);
}

void arch_emit_access_records(struct builder *builder, const struct instruction *instruction) {
    const struct arch_instruction *arm = &instruction->arch;
    if (!instruction->loads && !instruction->stores) return;
    if (arm->form == BLOCK_COPY) emit_span(builder, arm->word, RM, false);
    if (arm->form == BLOCK_COPY || arm->form == BLOCK_FILL) emit_span(builder, arm->word, RT, true);
    else if (arm->form == LITERAL) arch_emit_record(builder, instruction->target);
    else if (arm->base != NO_REGISTER && !is_stack_top(arm))
        emit_access(builder, emit_effective_address(builder, arm), !instruction->loads);
}

void arch_emit_outcome_record(struct builder *builder, const struct instruction *instruction) {
    emit_number(builder, SCRATCH, RECORD(RECORD_CONDITIONAL, builder->place / WORD));
    uint8_t *not_taken = emit(builder, opposite(emit_condition(builder, instruction)));
    emit_set_half(builder, SCRATCH, TOP_HALF, 1 << DETAIL_IN_TOP_HALF | RECORD_CONDITIONAL);
    land(builder, not_taken);
    emit_register_record(builder, SCRATCH);
}

void emit_target_record(struct builder *builder) {
    if (!(builder->context->features & MODEL_BRANCHES)) return;
    arch_emit_record(builder, RECORD(RECORD_INDIRECT, builder->place / WORD));
    emit_record_of_kind(builder, SOUGHT, RECORD_TARGET);
}

void arch_emit_commit(struct builder *builder) {
    emit_sum(builder, CURSOR, CURSOR, 8 * builder->records);
    builder->records = 0;
}

uint8_t *arch_emit_drain_check(struct builder *builder, bool flags_dead) {
    (void)flags_dead;
    emit_address(builder, SCRATCH, (uint64_t)&builder->context->records[RECORDS_BEFORE_DRAIN]);
    emit_difference(builder, SCRATCH, CURSOR, SCRATCH);
    return emit_far_branch(builder, if_not_negative(SCRATCH));
}
