/* Host code for guest instructions.
 *
 * The guest's stack holds its own return addresses, but calls and returns are real ones, so the CPU
 * predicts them. The host's return address goes in the slot below the guest's, which is dead at
 * that moment, and is dropped at once.
 */
#include "assembler.h"

enum { OPCODE_LEA = 0x8d, OPCODE_RETURN_AND_POP = 0xc2 };
enum { JUMPS_IN_GAP = 3 };

void arch_link(uint8_t *site, const uint8_t *target) {
    int32_t distance = target - site;
    __builtin_memcpy(site - sizeof distance, &distance, sizeof distance);
}

void arch_sync_code(uint8_t *start, uint8_t *end) { (void)start, (void)end; }

uint8_t *arch_emit_jump(struct builder *builder) { return emit_jump(builder); }

static void emit_copy(struct builder *builder, const struct instruction *instruction,
                      uint16_t borrowed) {
    add_mark(builder, instruction->pc, borrowed);
    emit_bytes(builder, instruction->bytes, instruction->length);
}

/* Copies the instruction with another memory operand, which needs no change to its prefixes. */
static void emit_with_operand(struct builder *builder, const struct instruction *instruction,
                              struct address operand, uint16_t borrowed) {
    const struct arch_instruction *x86 = &instruction->arch;
    int trailing = instruction->length - x86->immediate_at;
    add_mark(builder, instruction->pc, borrowed);
    emit_bytes(builder, instruction->bytes, x86->modrm_at);
    emit_operand(builder, instruction->bytes[x86->modrm_at] >> 3, operand, trailing);
    emit_bytes(builder, instruction->bytes + x86->immediate_at, trailing);
}

static void emit_rip_relative(struct builder *builder, const struct instruction *instruction,
                              uint16_t borrowed) {
    const struct arch_instruction *x86 = &instruction->arch;
    int64_t address = x86->displacement;
    /* An absolute address takes a SIB byte, which would bring a stray REX.X into play. */
    bool is_low = fits_32(address) && !x86->extends_index && instruction->length < 15;
    if (is_low || (!fits_32(address) && !x86->short_address && is_in_reach(builder, address)))
        return emit_with_operand(builder, instruction, absolute((void *)address), borrowed);
    if (!x86->map && x86->opcode == OPCODE_LEA && x86->wide) {
        add_mark(builder, instruction->pc, borrowed);
        return emit_constant(builder, __builtin_ctz(x86->mentions), address);
    }
    /* No instruction with a memory operand uses one of these three without naming it. */
    int base = x86->extends_base << 3 | RDI;
    while (x86->mentions >> base & 1) base--;
    emit_spill(builder, base);
    emit_constant(builder, base, address);
    emit_with_operand(builder, instruction, at(base, 0), borrowed | 1 << base);
    emit_unspill(builder, base);
}

void arch_emit_plain(struct builder *builder, const struct instruction *instruction) {
    uint16_t mentions = instruction->arch.mentions, borrowed = emit_lend(builder, mentions);
    if (instruction->arch.rip_relative) emit_rip_relative(builder, instruction, borrowed);
    else emit_copy(builder, instruction, borrowed);
    emit_take_back(builder, mentions, true);
}

uint8_t *arch_emit_conditional(struct builder *builder, const struct instruction *instruction,
                               bool inverted) {
    const struct arch_instruction *x86 = &instruction->arch;
    if (x86->opcode < 0xe0) return emit_jump_if(builder, (x86->opcode & 15) ^ inverted);
    /* loop and jrcxz have only a short form, and no opposite. */
    emit_bytes(builder, instruction->bytes, instruction->length);
    uint8_t *taken = builder->code, *not_taken = inverted ? NULL : emit_skip(builder);
    if (!inverted) land(builder, taken);
    uint8_t *site = emit_jump(builder);
    land(builder, inverted ? taken : not_taken);
    return site;
}

/* One store of eight bytes, which the return's load can be forwarded from. */
static void emit_push_return_address(struct builder *builder, const struct instruction *call,
                                     uint16_t borrowed) {
    uint64_t address = call->pc + call->length;
    add_mark(builder, call->pc, borrowed);
    if (fits_32(address)) return emit_push_number(builder, address);
    /* Each call is followed by a new block, so that number is its own. */
    uint64_t *constant = &builder->context->constants[builder->context->block_count];
    *constant = address;
    emit_push(builder, absolute(constant));
}

/* A stack that overflows between the two pushes faults with the guest's already made. */
static void mark_second_push(struct builder *builder, const struct instruction *call,
                             uint16_t borrowed) {
    add_mark(builder, call->pc, borrowed | STACK_PUSHED);
}

uint8_t *arch_emit_call(struct builder *builder, const struct instruction *instruction) {
    /* The call is already counted, and will be again if it faults and is retried. */
    builder->pending.of[TOTAL_INSTRUCTIONS]--;
    emit_push_return_address(builder, instruction, 0);
    mark_second_push(builder, instruction, 0);
    builder->pending.of[TOTAL_INSTRUCTIONS]++;
    return emit_call(builder);
}

static void emit_add_through(struct builder *builder, int reg, int64_t *counter, int amount) {
    emit_load(builder, reg, absolute(counter));
    emit_step(builder, reg, amount);
    emit_store(builder, absolute(counter), reg);
}

void arch_emit_add(struct builder *builder, int64_t *counter, int amount, bool flags_dead) {
    if (flags_dead) return emit_add_to_memory(builder, absolute(counter), amount);
    uint16_t lent = builder->lent;
    if (lent == KEPT) arch_emit_lending(builder, 1 << SPARE);
    emit_add_through(builder, builder->lent >> SCRATCH & 1 ? SPARE : SCRATCH, counter, amount);
    arch_emit_lending(builder, lent);
}

static void emit_load_target(struct builder *builder, const struct instruction *instruction,
                             uint16_t borrowed) {
    const struct arch_instruction *x86 = &instruction->arch;
    struct address operand = {x86->base, x86->index, x86->scale, x86->displacement};
    if (instruction->flow == FLOW_RETURN) operand = at(RSP, 0);
    uint16_t mentions = 1 << operand.base | 1 << operand.index;
    arch_emit_lending(builder, 0);
    borrowed |= emit_lend(builder, mentions);
    /* They are only read, so the context still has their values. */
    builder->lent = 0;
    if (x86->rip_relative && !fits_32(operand.displacement) &&
        !is_in_reach(builder, operand.displacement)) {
        emit_constant(builder, SCRATCH, operand.displacement);
        operand = at(SCRATCH, 0);
    }
    add_mark(builder, instruction->pc, borrowed);
    if (instruction->flow != FLOW_RETURN && !x86->operand_use) {
        emit_move(builder, SCRATCH, x86->base);
    } else {
        if (instruction->flow != FLOW_RETURN) emit_address_prefixes(builder, x86);
        emit_load(builder, SCRATCH, operand);
    }
    emit_take_back(builder, mentions, false);
}

/* Code that records has no spare register, so a lookup borrows RCX. */
static uint16_t borrowed_by_lookup(const struct builder *builder) {
    return is_recording(builder->context) ? 1 << RCX : 0;
}

static void emit_before_lookup(struct builder *builder, const struct instruction *instruction) {
    if (borrowed_by_lookup(builder)) emit_spill(builder, RCX);
    emit_load_target(builder, instruction, borrowed_by_lookup(builder));
    if (instruction->flow != FLOW_RETURN) emit_target_record(builder);
    arch_emit_commit(builder);
    count_instruction(builder, instruction);
}

/* The stub drops the host's return address, so that jumps and returns arrive with none to drop. */
static void emit_call_by_stub(struct builder *builder, struct address slot) {
    struct builder stub = {.context = builder->context, .code = builder->context->stubs};
    arch_link(emit_call(builder), stub.code);
    emit_step(&stub, RSP, 8);
    emit_jump_through(&stub, slot);
    builder->context->stubs = stub.code;
}

/* Each site has a branch of its own, for the CPU to predict by itself. */
static void emit_lookup(struct builder *builder, const struct instruction *instruction) {
    const struct arch_instruction *x86 = &instruction->arch;
    uint16_t borrowed = borrowed_by_lookup(builder);
    int spare = borrowed ? RCX : SPARE;
    struct address slot = {NO_REGISTER, spare, 3, (int64_t)builder->context->arch.lookups};
    for (int tally = 0; tally < TALLY_KINDS; tally++) {
        int amount = builder->pending.of[tally];
        if (amount) emit_add_through(builder, spare, next_lane(builder, tally), amount);
        builder->pending.of[tally] = 0;
    }
    emit_move_low_16(builder, spare, SCRATCH);
    if (instruction->flow == FLOW_INDIRECT_CALL) {
        builder->pending.of[TOTAL_INSTRUCTIONS]--;
        emit_push_return_address(builder, instruction, borrowed);
        mark_second_push(builder, instruction, borrowed);
        builder->pending.of[TOTAL_INSTRUCTIONS]++;
        emit_call_by_stub(builder, slot);
    } else if (instruction->flow == FLOW_RETURN && x86->opcode != OPCODE_RETURN_AND_POP) {
        emit_push(builder, slot);
        emit_return(builder, 8);
    } else {
        const uint8_t *popped = instruction->bytes + x86->immediate_at;
        if (instruction->flow == FLOW_RETURN)
            emit_step(builder, RSP, 8 + (popped[0] | popped[1] << 8));
        emit_jump_through(builder, slot);
    }
}

void arch_emit_indirect(struct builder *builder, const struct instruction *instruction) {
    emit_before_lookup(builder, instruction);
    emit_lookup(builder, instruction);
}

/* Leaves RCX zero if `reg` holds `value`. */
static void emit_difference(struct builder *builder, int reg, uint64_t value) {
    if (fits_32(-value)) return emit_lea(builder, RCX, at(reg, -value));
    emit_constant(builder, RCX, -value);
    emit_lea(builder, RCX, (struct address){RCX, reg, 0, 0});
}

void arch_emit_gap(struct builder *builder) {
    if (!builder->context->arch.has_fast_loop) return;
    builder->gap = builder->code;
    builder->gap_end = builder->code += JUMPS_IN_GAP * JUMP_LENGTH;
}

/* Gives a short branch a jump to land on, which code that falls through does not take. */
static uint8_t *emit_jump_for(struct builder *builder, uint8_t *skip) {
    struct builder in_gap = {.code = builder->gap}, *place = builder;
    if (builder->gap != builder->gap_end && fits_8(builder->gap - skip)) {
        builder->gap += JUMP_LENGTH;
        place = &in_gap;
    } else {
        emit_cover_for_jump(builder);
    }
    land(place, skip);
    return emit_jump(place);
}

/* Branches unless SCRATCH holds `value`. It changes RCX, and not the flags. */
static uint8_t *emit_jump_unless_sought(struct builder *builder, uint64_t value) {
    /* This form takes no branch when they are equal. */
    if (builder->context->arch.has_fast_loop) {
        emit_difference(builder, SCRATCH, value - 1);
        uint8_t *differs = emit_skip_unless_rcx_one(builder);
        return emit_jump_for(builder, differs);
    }
    emit_difference(builder, SCRATCH, value);
    uint8_t *matched = emit_skip_if_rcx_zero(builder), *site = emit_jump(builder);
    land(builder, matched);
    return site;
}

/* The check of a lookup needs RCX. In code that records, the branch has spilled it already. */
void emit_lookup_start(struct builder *builder, bool records) {
    if (!records) emit_move(builder, SPARE, RCX);
}

void emit_lookup_end(struct builder *builder, bool records) {
    if (records) emit_unspill(builder, RCX);
    else emit_move(builder, RCX, SPARE);
}

void arch_emit_likely_jump(struct builder *builder, const struct instruction *jump,
                           uint64_t likely) {
    struct context *context = builder->context;
    bool records = is_recording(context);
    emit_before_lookup(builder, jump);
    emit_lookup_start(builder, records);
    arch_link(emit_jump_unless_sought(builder, likely), context->stubs);
    emit_lookup_end(builder, records);

    struct builder stub = {.context = context, .code = context->stubs, .pending = builder->pending};
    emit_lookup_end(&stub, records);
    emit_lookup(&stub, jump);
    context->stubs = stub.code;
}

/* Targets that share a slot form a chain, the newest first, that ends in the dispatcher. */
void arch_emit_arrival(struct builder *builder, enum arrival arrival, uint64_t pc) {
    uint8_t *start = builder->code;
    if (arrival != BY_LOOKUP) return emit_step(builder, RSP, 8);
    emit_lookup_start(builder, is_recording(builder->context));
    uint64_t *slot = &builder->context->arch.lookups[pc % LOOKUPS];
    const uint8_t *next_check = (uint8_t *)*slot + (builder->code - start);
    arch_link(emit_jump_unless_sought(builder, pc), next_check);
    emit_lookup_end(builder, is_recording(builder->context));
    __atomic_store_n(slot, (uint64_t)start, __ATOMIC_SEQ_CST);
}

void arch_emit_exit(struct builder *builder, uint32_t number) {
    struct context *context = builder->context;
    emit_store_number(builder, absolute(&context->exit), number, sizeof context->exit);
    arch_link(emit_jump(builder), context->arch.save[is_recording(context)]);
}

uint8_t *arch_emit_change_check(struct builder *builder, const struct instruction *instruction) {
    int length = instruction->length, size = length >= 8   ? 8
                                             : length >= 4 ? 4
                                             : length >= 2 ? 2
                                                           : 1;
    arch_emit_lending(builder, builder->lent & ~(1 << SCRATCH));
    emit_spill(builder, RCX);
    /* Two overlapping loads cover any length, and read nothing outside the instruction. */
    uint8_t *changed = NULL, *same = NULL;
    for (int offset = 0; !same; offset = length - size) {
        uint64_t expected = 0;
        memcpy(&expected, instruction->bytes + offset, size);
        emit_constant(builder, SCRATCH, instruction->pc + offset);
        add_mark(builder, instruction->pc, 1 << RCX);
        emit_load_sized(builder, SCRATCH, at(SCRATCH, 0), size);
        emit_difference(builder, SCRATCH, expected);
        uint8_t *matched = emit_skip_if_rcx_zero(builder);
        if (offset == length - size) {
            same = matched;
        } else {
            changed = emit_skip(builder);
            land(builder, matched);
        }
    }
    if (changed) land(builder, changed);
    emit_unspill(builder, RCX);
    uint8_t *site = emit_jump(builder);
    land(builder, same);
    emit_unspill(builder, RCX);
    return site;
}
