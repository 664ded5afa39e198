/* Turns guest code into traces in a context's cache, and links them.
 *
 * A trace runs through conditional branches, direct jumps and calls. Counting is put off: each
 * block starts with the pending work of the first path that reached it, so that path adds nothing
 * to memory. Other paths add their difference on the way in, and lookups add all that is pending.
 */
#include "arch.h"

enum {
    TRACE_INSTRUCTIONS = 96,
    TRACE_BRANCHES = 12,
    /* Keeps small what another thread's reading can lag by. */
    MOST_PENDING = 1000,
    FLAGS_LOOKAHEAD = 12,
    LONGEST_TAIL = 24,
    SMALLEST_PAGE = 4096,
    /* No trace uses more than this many blocks, exits, marks or profile entries. */
    TRACE_ENTRIES = 8 * TRACE_INSTRUCTIONS,
    TRACE_BYTES = (TRACE_INSTRUCTIONS + 2) * MAX_EMITTED,
};

struct trace {
    struct builder builder;
    const struct region *region;
    /* The straight run that is being profiled, and the last line fetched. */
    uint64_t run_start, line;
    int run_length, branches;
    /* The latest block is still empty. Its address cannot tell: a trace may pass it again. */
    bool at_block_start;
};

static const struct pending nothing;

void flush(struct context *context, uint32_t features) {
    uint64_t mask = lock();
    context->stale = false;
    context->features = features;
    context->region_count = 0;
    arch_clear_lookups(context);
    unlock(mask);
    if (context->block_count > 1)
        for (int i = 0; i < BUCKETS; i++) context->buckets[i] = 0;
    context->code = context->first_code;
    context->stubs = context->cache + CACHE_SIZE - STUBS_SIZE;
    context->block_count = 1;
    context->exit_count = FIRST_EXIT;
    context->mark_count = context->rewrites = 0;
}

/* Whether one more trace would leave the context within 1/share of its capacity. */
bool has_room(const struct context *context, int share) {
    const uint8_t *stubs = context->cache + CACHE_SIZE - STUBS_SIZE;
    return (context->code - context->cache + TRACE_BYTES) * share < CACHE_SIZE - STUBS_SIZE &&
           (context->stubs - stubs + TRACE_BYTES) * share < STUBS_SIZE &&
           (context->block_count + TRACE_ENTRIES) * share < MAX_BLOCKS &&
           (context->exit_count + TRACE_ENTRIES) * share < MAX_EXITS &&
           (context->mark_count + TRACE_ENTRIES) * share < MAX_MARKS &&
           (context->region_count + 1) * share < MAX_SEEN_REGIONS;
}

/* Neighbouring code shares buckets' pages, of which a fork must copy each that it writes. */
static uint32_t *bucket(struct context *context, uint64_t pc) {
    return &context->buckets[(pc >> 5) % BUCKETS];
}

struct block *find_block(struct context *context, uint64_t pc, enum arrival arrival) {
    for (uint32_t i = *bucket(context, pc); i; i = context->blocks[i].next)
        if (context->blocks[i].pc == pc && context->blocks[i].arrival == arrival)
            return &context->blocks[i];
    return NULL;
}

static struct block *add_block(struct builder *builder, uint64_t pc, enum arrival arrival,
                               bool flags_dead) {
    struct context *context = builder->context;
    struct block *block = &context->blocks[context->block_count];
    uint32_t *head = bucket(context, pc);
    *block = (struct block){pc,      builder->code, builder->pending, *head, builder->lent,
                            arrival, flags_dead};
    *head = context->block_count++;
    return block;
}

void add_mark(struct builder *builder, uint64_t pc, uint16_t borrowed) {
    struct context *context = builder->context;
    context->marks[context->mark_count++] = (struct mark){
        pc, builder->pending, builder->code - context->cache, builder->records,
        borrowed | builder->lent};
}

const struct mark *find_mark(const struct context *context, uint64_t host) {
    uint64_t offset = host - (uint64_t)context->cache;
    if (offset >= CACHE_SIZE) return NULL;
    uint32_t low = 0, high = context->mark_count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (context->marks[middle].offset < offset) low = middle + 1;
        else high = middle;
    }
    bool found = low < context->mark_count && context->marks[low].offset == offset;
    return found ? &context->marks[low] : NULL;
}

int64_t *next_lane(struct builder *builder, int tally) {
    return &builder->context->tallies[tally][builder->context->next_lane++ % LANES];
}

static void add_work(const struct trace *trace, struct pending *pending,
                     const struct instruction *instruction, int sign) {
    /* The vDSO is the kernel's code, and differs from one kernel to the next. */
    if (trace->region->is_kernel) return;
    int amounts[] = {1, instruction->flow >= FLOW_JUMP, instruction->loads, instruction->stores};
    for (int tally = 0; tally < TALLY_KINDS; tally++)
        if (trace->builder.context->features & 1 << tally)
            pending->of[tally] += sign * amounts[tally];
}

void count_instruction(struct builder *builder, const struct instruction *instruction) {
    add_work((struct trace *)builder, &builder->pending, instruction, 1);
}

static bool same_pending(struct pending a, struct pending b) {
    for (int tally = 0; tally < TALLY_KINDS; tally++)
        if (a.of[tally] != b.of[tally]) return false;
    return true;
}

static bool can_enter(const struct block *block, struct pending pending, uint16_t lent) {
    return same_pending(block->pending, pending) && block->lent == lent;
}

static void emit_settling(struct builder *builder, struct pending wanted, uint16_t lent,
                          bool flags_dead) {
    arch_emit_lending(builder, builder->lent & lent);
    for (int tally = 0; tally < TALLY_KINDS; tally++) {
        int amount = builder->pending.of[tally] - wanted.of[tally];
        if (amount) arch_emit_add(builder, next_lane(builder, tally), amount, flags_dead);
    }
    builder->pending = wanted;
    arch_emit_lending(builder, lent);
}

void link_exit(struct context *context, struct exit *exit, const struct block *target) {
    uint8_t *entry = target->code;
    if (!can_enter(target, exit->pending, exit->lent)) {
        struct builder bridge = {context, entry = context->code, exit->pending, .lent = exit->lent};
        emit_settling(&bridge, target->pending, target->lent, target->flags_dead);
        arch_link(arch_emit_jump(&bridge), target->code);
        arch_sync_code(entry, context->code = bridge.code);
    }
    arch_link(exit->site, entry);
    exit->site = NULL;
}

static bool decode(const struct region *region, uint64_t pc, struct instruction *instruction) {
    if (pc < region->start || pc >= region->end) return false;
    return arch_decode(original_code(pc), region->end - pc, pc, instruction) &&
           instruction->flow != FLOW_UNSUPPORTED;
}

/* Whether the code at `pc` certainly overwrites the flags before it reads them. */
static bool are_flags_dead(const struct region *region, uint64_t pc) {
    struct instruction next;
    if (region->trust == CHANGING) return false;
    for (int i = 0; i < FLAGS_LOOKAHEAD && decode(region, pc, &next); i++) {
        if (next.flags_use != FLAGS_NOT_READ) return next.flags_use == FLAGS_OVERWRITTEN;
        if (next.flow == FLOW_JUMP || next.flow == FLOW_CALL) pc = next.target;
        else if (next.flow == FLOW_PLAIN) pc += next.length;
        else break;
    }
    return false;
}

/* Whether the code at `pc` soon falls into a return or an indirect jump, with no call or loop. */
static bool is_short_tail(const struct region *region, uint64_t pc) {
    struct instruction next;
    if (region->trust == CHANGING) return false;
    for (int i = 0; i < LONGEST_TAIL && decode(region, pc, &next); i++, pc += next.length)
        if (next.flow != FLOW_PLAIN && (next.flow != FLOW_CONDITIONAL || next.target <= pc))
            return next.flow == FLOW_RETURN || next.flow == FLOW_INDIRECT_JUMP;
    return false;
}

/* Aims `site` at a stub that calls the dispatcher, or at its target if that costs nothing. */
static void add_exit(struct builder *builder, uint8_t *site, enum exit_reason reason, uint64_t pc) {
    struct context *context = builder->context;
    if (reason == TO_JUMP || reason == TO_CALL) {
        const struct block *target = find_block(context, pc, reason == TO_CALL ? BY_CALL : BY_JUMP);
        if (target && can_enter(target, builder->pending, builder->lent))
            return arch_link(site, target->code);
    }
    struct builder stub = {.context = context, .code = context->stubs, .lent = builder->lent};
    arch_link(site, stub.code);
    if (reason == TO_CALL) arch_emit_arrival(&stub, BY_CALL, pc);
    arch_emit_lending(&stub, 0);
    arch_emit_exit(&stub, context->exit_count);
    context->stubs = stub.code;
    if (reason == TO_DRAIN) site = builder->code;
    context->exits[context->exit_count++] =
        (struct exit){pc, site, builder->pending, builder->lent, reason};
}

static void end_run(struct trace *trace) {
    struct context *context = trace->builder.context;
    if (trace->run_length && context->profiled_count == MAX_PROFILED) {
        note(LOST_TO_MEMORY, 1);
    } else if (trace->run_length) {
        struct profiled *entry = &context->profile[context->profiled_count++];
        entry->pc = trace->run_start;
        arch_emit_add(&trace->builder, &entry->running, trace->run_length, false);
    }
    trace->run_length = 0;
}

/* Before control can leave the trace. */
static void prepare_to_leave(struct trace *trace) {
    end_run(trace);
    arch_emit_commit(&trace->builder);
}

static void emit_jump_to(struct trace *trace, uint64_t pc) {
    struct builder *builder = &trace->builder;
    prepare_to_leave(trace);
    const struct block *target = find_block(builder->context, pc, BY_JUMP);
    if (target) emit_settling(builder, target->pending, target->lent, target->flags_dead);
    add_exit(builder, arch_emit_jump(builder), TO_JUMP, pc);
}

static struct block *begin_block(struct trace *trace, uint64_t pc, enum arrival arrival) {
    struct builder *builder = &trace->builder;
    bool flags_dead = are_flags_dead(trace->region, pc);
    struct block *block = add_block(builder, pc, arrival, flags_dead);
    if (arrival != BY_JUMP) {
        arch_emit_arrival(builder, arrival, pc);
        if (!find_block(builder->context, pc, BY_JUMP)) add_block(builder, pc, BY_JUMP, flags_dead);
    }
    if (builder->context->features & RECORDING)
        add_exit(builder, arch_emit_drain_check(builder, flags_dead), TO_DRAIN, pc);
    trace->at_block_start = true;
    trace->line = 0;
    return block;
}

static void observe(struct trace *trace, const struct instruction *instruction) {
    struct builder *builder = &trace->builder;
    uint32_t features = builder->context->features;
    if (trace->region->is_kernel) return;
    builder->place = instruction->pc - trace->region->start;
    if (features & PROFILE_BLOCKS && !trace->run_length++) trace->run_start = instruction->pc;
    if (features & MODEL_CACHES) {
        uint64_t last = (instruction->pc + instruction->length - 1) >> LINE_SHIFT;
        for (uint64_t line = instruction->pc >> LINE_SHIFT; line <= last; trace->line = line++)
            if (line != trace->line)
                arch_emit_record(builder, RECORD(RECORD_FETCH, line << LINE_SHIFT));
        arch_emit_access_records(builder, instruction);
    }
    if (features & MODEL_BRANCHES && instruction->flow == FLOW_CONDITIONAL)
        arch_emit_outcome_record(builder, instruction);
}

static void emit_conditional(struct trace *trace, const struct instruction *branch) {
    struct builder *builder = &trace->builder;
    prepare_to_leave(trace);
    if (branch->target > branch->pc || !find_block(builder->context, branch->target, BY_JUMP))
        return add_exit(builder, arch_emit_conditional(builder, branch, false), TO_JUMP,
                        branch->target);
    /* A loop: add its count in line, so that a round takes one branch and not two. */
    struct pending pending = builder->pending;
    uint16_t lent = builder->lent;
    uint8_t *out_of_loop = arch_emit_conditional(builder, branch, true);
    emit_jump_to(trace, branch->target);
    arch_link(out_of_loop, builder->code);
    builder->pending = pending;
    builder->lent = lent;
}

static uint64_t emit_indirect_jump(struct trace *trace, const struct instruction *jump) {
    uint64_t likely = arch_likely_target(&trace->builder, jump, trace->region);
    end_run(trace);
    if (likely) arch_emit_likely_jump(&trace->builder, jump, likely);
    else arch_emit_indirect(&trace->builder, jump);
    trace->branches++;
    return likely;
}

/* Returns the guest address at which the trace goes on, or 0 at its end. */
static uint64_t emit_instruction(struct trace *trace, const struct instruction *instruction) {
    struct builder *builder = &trace->builder;
    uint64_t next = instruction->pc + instruction->length;
    observe(trace, instruction);
    switch ((enum flow)instruction->flow) {
    case FLOW_PLAIN:
    case FLOW_TRAP:
        arch_emit_plain(builder, instruction);
        count_instruction(builder, instruction);
        if (instruction->flow == FLOW_TRAP) add_mark(builder, next, 0);
        return next;
    case FLOW_JUMP:
        count_instruction(builder, instruction);
        end_run(trace);
        trace->branches++;
        if (instruction->target > instruction->pc &&
            !find_block(builder->context, instruction->target, BY_JUMP))
            return instruction->target;
        /* A copy of it costs neither a jump nor an addition. */
        if (is_short_tail(trace->region, instruction->target)) return instruction->target;
        emit_jump_to(trace, instruction->target);
        return 0;
    case FLOW_CONDITIONAL:
        count_instruction(builder, instruction);
        emit_conditional(trace, instruction);
        trace->branches++;
        return next;
    case FLOW_CALL:
        count_instruction(builder, instruction);
        prepare_to_leave(trace);
        emit_settling(builder, nothing, 0, are_flags_dead(trace->region, instruction->target));
        add_exit(builder, arch_emit_call(builder, instruction), TO_CALL, instruction->target);
        begin_block(trace, next, BY_LOOKUP);
        return next;
    case FLOW_INDIRECT_JUMP:
        return emit_indirect_jump(trace, instruction);
    case FLOW_INDIRECT_CALL:
    case FLOW_RETURN:
        end_run(trace);
        arch_emit_indirect(builder, instruction);
        if (instruction->flow != FLOW_INDIRECT_CALL) return 0;
        begin_block(trace, next, BY_LOOKUP);
        return next;
    case FLOW_SYSCALL:
    case FLOW_UNSUPPORTED:
        break;
    }
    count_instruction(builder, instruction);
    prepare_to_leave(trace);
    add_exit(builder, arch_emit_jump(builder), TO_SYSCALL, instruction->pc);
    return 0;
}

static bool is_call(const struct instruction *instruction) {
    return instruction->flow == FLOW_CALL || instruction->flow == FLOW_INDIRECT_CALL;
}

/* A return is predicted only if it goes back to the very copy of the call that was made, so each
 * call is translated once, as the start of a block. False if that has been done. */
static bool claim_call(struct trace *trace, const struct instruction *call) {
    struct context *context = trace->builder.context;
    if (find_block(context, call->pc, BY_JUMP)) return false;
    prepare_to_leave(trace);
    arch_emit_lending(&trace->builder, 0);
    trace->line = 0;
    uint64_t next = call->flow == FLOW_CALL ? call->target : call->pc;
    add_block(&trace->builder, call->pc, BY_JUMP, are_flags_dead(trace->region, next));
    return true;
}

/* An addition is one instruction where the flags are dead, and three where they may not be. So if
 * the code from `first` will have to settle before it next overwrites them, it does so now, and
 * its pending count is negative until then. */
static void settle_early(struct trace *trace, const struct instruction *first) {
    struct builder *builder = &trace->builder;
    struct instruction next = *first;
    struct pending wanted = nothing;
    for (int i = 0; next.flow == FLOW_PLAIN; i++) {
        add_work(trace, &wanted, &next, -1);
        if (i == FLAGS_LOOKAHEAD || !decode(trace->region, next.pc + next.length, &next) ||
            next.flags_use == FLAGS_OVERWRITTEN)
            return;
    }
    if (next.flow < FLOW_CALL) return;
    if (next.flow == FLOW_INDIRECT_JUMP && arch_likely_target(builder, &next, trace->region))
        return;
    const struct block *claimed =
        is_call(&next) ? find_block(builder->context, next.pc, BY_JUMP) : NULL;
    if (!claimed) add_work(trace, &wanted, &next, -1);
    for (int tally = 0; claimed && tally < TALLY_KINDS; tally++)
        wanted.of[tally] += claimed->pending.of[tally];
    emit_settling(builder, wanted, builder->lent, true);
}

static void emit_trace(struct trace *trace, uint64_t start) {
    struct builder *builder = &trace->builder;
    bool changing = trace->region->trust == CHANGING;
    struct instruction instruction;
    uint64_t pc = start;
    for (int length = 0; pc; length++) {
        if (pc == (uint64_t)arch_request) {
            prepare_to_leave(trace);
            return add_exit(builder, arch_emit_jump(builder), TO_REQUEST, pc);
        }
        bool at_start = trace->at_block_start;
        trace->at_block_start = false;
        bool is_long = length >= TRACE_INSTRUCTIONS + at_start || trace->branches >= TRACE_BRANCHES;
        /* The next page of a shared mapping may lie past the end of its file. */
        if (is_long || (changing && (pc ^ start) >= SMALLEST_PAGE) ||
            !decode(trace->region, pc, &instruction)) {
            /* An empty block must give way to a real one, not jump to itself. */
            if (at_start) return add_exit(builder, arch_emit_jump(builder), TO_RETRANSLATE, pc);
            return emit_jump_to(trace, pc);
        }
        if (is_call(&instruction) && !at_start && !claim_call(trace, &instruction))
            return emit_jump_to(trace, pc);
        if (changing && instruction.bytes == (const uint8_t *)pc) {
            prepare_to_leave(trace);
            add_exit(builder, arch_emit_change_check(builder, &instruction), TO_RETRANSLATE, pc);
        }
        if (!changing && instruction.flags_use == FLAGS_OVERWRITTEN)
            settle_early(trace, &instruction);
        pc = emit_instruction(trace, &instruction);
    }
}

/* NULL if the first instruction cannot be translated. The context must have room. */
struct block *translate(struct context *context, const struct region *region, uint64_t pc,
                        enum arrival arrival, struct pending pending, uint16_t lent) {
    struct instruction first;
    if (!decode(region, pc, &first)) return NULL;
    for (int tally = 0; tally < TALLY_KINDS; tally++)
        if (arrival != BY_JUMP || __builtin_abs(pending.of[tally]) > MOST_PENDING)
            pending = nothing;
    uint8_t *code = context->code, *stubs = context->stubs;
    struct trace trace = {.builder = {context, code, pending, .lent = lent}, .region = region};
    if (arrival != BY_JUMP) arch_emit_gap(&trace.builder);
    struct block *block = begin_block(&trace, pc, arrival);
    emit_trace(&trace, pc);
    arch_sync_code(code, context->code = trace.builder.code);
    arch_sync_code(stubs, context->stubs);
    return block;
}
