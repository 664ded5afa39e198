/* Host code for branches, counts and exits.
 *
 * X30 holds the guest's own return address, so signing and unwinding work, but calls and returns
 * are real ones, so the CPU predicts them. While the host's address is in X30, the guest's travels
 * in LINK, and each arrival puts it back.
 */
#include "assembler.h"

/* A conditional branch reaches as little as 32 KiB, so each gets a veneer: a jump in a nearby pool.
 * It is passed over if the final target is near too. */
enum { POOL_SIZE = 64 * WORD, POOL_REACH = 32768 - POOL_SIZE };

void arch_sync_code(uint8_t *start, uint8_t *end) {
    if (start < end) __builtin___clear_cache((char *)start, (char *)end);
}

void arch_link(uint8_t *site, const uint8_t *target) {
    uint32_t word = *(uint32_t *)site;
    const struct context *context = (struct context *)(((uint64_t)site | (CACHE_SIZE - 1)) + 1);
    /* A link to a stub is replaced later, and must not lose track of the veneer. */
    bool is_final = target < context->cache + CACHE_SIZE - STUBS_SIZE;
    if (!is_jump_or_call(word) && !(is_final && fits((target - site) / WORD, distance_width(word))))
        site += branch_distance(word);
    aim_branch(site, target);
    /* Code that is still being written is made visible as a whole. */
    if (site < context->code) arch_sync_code(site, site + WORD);
}

uint8_t *emit_far_branch(struct builder *builder, uint32_t branch) {
    struct arch_context *arch = &builder->context->arch;
    if (arch->veneers == arch->veneers_end || builder->code - arch->veneers > POOL_REACH) {
        uint8_t *over = emit(builder, JUMP);
        arch->veneers = builder->code;
        arch->veneers_end = builder->code += POOL_SIZE;
        land(builder, over);
    }
    uint8_t *site = emit(builder, branch);
    *(uint32_t *)arch->veneers = JUMP;
    aim_branch(site, arch->veneers);
    arch->veneers += WORD;
    return site;
}

uint8_t *arch_emit_jump(struct builder *builder) { return emit(builder, JUMP); }

uint32_t emit_condition(struct builder *builder, const struct instruction *instruction) {
    uint32_t word = instruction->arch.word;
    if (is_flag_branch(word)) return word;
    return with_register(word, RT, emit_read(builder, register_at(word, RT), SPARE));
}

uint8_t *arch_emit_conditional(struct builder *builder, const struct instruction *instruction,
                               bool inverted) {
    uint32_t branch = emit_condition(builder, instruction);
    return emit_far_branch(builder, inverted ? opposite(branch) : branch);
}

uint8_t *arch_emit_call(struct builder *builder, const struct instruction *instruction) {
    emit_address(builder, LINK, instruction->pc + WORD);
    return emit(builder, CALL);
}

void arch_emit_add(struct builder *builder, int64_t *counter, int amount, bool flags_dead) {
    (void)flags_dead;
    int offset = emit_page(builder, SPARE, counter);
    emit_load(builder, SCRATCH, SPARE, offset);
    emit_sum(builder, SCRATCH, SCRATCH, amount);
    emit_store(builder, SCRATCH, SPARE, offset);
}

static void emit_load_target(struct builder *builder, const struct instruction *instruction) {
    uint32_t word = instruction->arch.word;
    bool is_signed = bit(word, 11);
    bool is_signed_return = is_signed && instruction->flow == FLOW_RETURN;
    int source = is_signed_return ? X30 : register_at(word, RN);
    emit_move(builder, SOUGHT, emit_read(builder, source, SOUGHT));
    if (!is_signed) return;
    int modifier = is_signed_return ? SP
                   : bit(word, 24)  ? emit_read(builder, register_at(word, RT), SCRATCH)
                                    : NO_REGISTER;
    add_mark(builder, instruction->pc, 0);
    emit_authenticate(builder, SOUGHT, bit(word, 10), modifier);
}

/* Each site has a branch of its own, for the CPU to predict by itself. */
void arch_emit_indirect(struct builder *builder, const struct instruction *instruction) {
    struct pending before = builder->pending;
    count_instruction(builder, instruction);
    for (int tally = 0; tally < TALLY_KINDS; tally++) {
        int amount = builder->pending.of[tally];
        if (amount) arch_emit_add(builder, next_lane(builder, tally), amount, false);
        /* If its authentication faults, the branch has been counted too early. */
        builder->pending.of[tally] = before.of[tally] - amount;
    }
    emit_load_target(builder, instruction);
    builder->pending = (struct pending){0};
    if (instruction->flow != FLOW_RETURN) emit_target_record(builder);
    arch_emit_commit(builder);
    if (instruction->flow == FLOW_INDIRECT_CALL)
        emit_address(builder, LINK, instruction->pc + WORD);
    else emit_move(builder, LINK, X30);
    emit_page(builder, X30, builder->context->arch.lookups);
    emit_insert_bits(builder, X30, SOUGHT, 3, LOOKUP_BITS);
    emit_load(builder, X30, X30, 0);
    uint32_t branch = instruction->flow == FLOW_RETURN          ? RETURN_TO
                      : instruction->flow == FLOW_INDIRECT_CALL ? CALL_THROUGH
                                                                : JUMP_THROUGH;
    emit(builder, branch | X30 << RN);
}

/* A PLT entry loads its target in an earlier instruction, so the jump alone does not tell. */
uint64_t arch_likely_target(const struct builder *builder, const struct instruction *jump,
                            const struct region *region) {
    (void)builder, (void)jump, (void)region;
    return 0;
}

void arch_emit_likely_jump(struct builder *builder, const struct instruction *jump,
                           uint64_t likely) {
    (void)likely;
    arch_emit_indirect(builder, jump);
}

/* Targets that share a slot form a chain, the newest first, that ends in the dispatcher. */
void arch_emit_arrival(struct builder *builder, enum arrival arrival, uint64_t pc) {
    if (arrival == BY_LOOKUP) {
        uint64_t *slot = &builder->context->arch.lookups[pc % LOOKUPS];
        uint8_t *start = builder->code;
        emit_address(builder, X30, pc);
        emit_xor(builder, X30, X30, SOUGHT);
        arch_link(emit_far_branch(builder, if_not_zero(X30)), (uint8_t *)*slot);
        __atomic_store_n(slot, (uint64_t)start, __ATOMIC_SEQ_CST);
    }
    emit_move(builder, X30, LINK);
}

void arch_emit_gap(struct builder *builder) { (void)builder; }

/* Here a register is lent for one instruction at a time. */
uint16_t arch_lendable(const struct context *context) { return (void)context, 0; }
void arch_emit_lending(struct builder *builder, uint16_t lent) { (void)builder, (void)lent; }

void arch_emit_exit(struct builder *builder, uint32_t number) {
    emit_number(builder, SPARE, number);
    aim_branch(emit(builder, JUMP), builder->context->arch.save);
}

uint8_t *arch_emit_change_check(struct builder *builder, const struct instruction *instruction) {
    uint8_t *changed[instruction->length / WORD];
    int last = LENGTH(changed) - 1;
    for (int i = 0; i <= last; i++) {
        emit_address(builder, SCRATCH, instruction->pc);
        add_mark(builder, instruction->pc, 0);
        emit_load_32(builder, SCRATCH, SCRATCH, i * WORD);
        emit_number(builder, SPARE, word_of(instruction, i));
        emit_xor(builder, SCRATCH, SCRATCH, SPARE);
        if (i < last) changed[i] = emit(builder, if_not_zero(SCRATCH));
    }
    for (int i = 0; i < last; i++) land(builder, changed[i]);
    return emit_far_branch(builder, if_not_zero(SCRATCH));
}
