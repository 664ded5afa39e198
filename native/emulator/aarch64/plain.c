/* Host code for the instructions that do not branch. */
#include "assembler.h"
#include "native.h"

enum { MOST_TEMPORARIES = 5 };

/* For one instruction, the guest has its kept registers back, and we have others in their stead. */
struct loan {
    uint32_t lent;
    uint16_t borrowed;
    /* The first holds the context's address. */
    int temporaries[MOST_TEMPORARIES];
};

static struct loan emit_loan(struct builder *builder, uint32_t mentions, int wanted) {
    struct loan loan = {.lent = mentions & kept_registers(builder->context)};
    int found = 0, base = SCRATCH;
    if (!bit(mentions, SCRATCH)) loan.temporaries[found++] = SCRATCH;
    if (!bit(mentions, SPARE)) loan.temporaries[found++] = SPARE;
    if (found) base = loan.temporaries[0];
    emit_context(builder, base);
    for (int reg = X0; found < wanted; reg++) {
        if (bit(mentions, reg)) continue;
        emit_store(builder, reg, base, home(reg));
        loan.borrowed |= 1 << reg;
        loan.temporaries[found++] = reg;
    }
    emit_move(builder, loan.temporaries[0], base);
    base = loan.temporaries[0];
    if (bit(loan.lent, CURSOR)) emit_store(builder, CURSOR, base, IN_CONTEXT(cursor));
    for (int reg = CURSOR; reg <= SPARE; reg++) {
        if (!bit(loan.lent, reg)) continue;
        emit_load(builder, reg, base, home(reg));
        loan.borrowed |= lent_bit(reg);
    }
    return loan;
}

static void emit_repayment(struct builder *builder, const struct loan *loan) {
    int base = loan->temporaries[0];
    for (int reg = CURSOR; reg <= SPARE; reg++)
        if (bit(loan->lent, reg)) emit_store(builder, reg, base, home(reg));
    if (bit(loan->lent, CURSOR)) emit_load(builder, CURSOR, base, IN_CONTEXT(cursor));
    /* If the base is borrowed, it is the lowest. */
    for (int reg = BORROWABLE - 1; reg >= X0; reg--)
        if (bit(loan->borrowed, reg)) emit_load(builder, reg, base, home(reg));
}

static void emit_copy(struct builder *builder, const struct instruction *instruction) {
    struct loan loan = {0};
    uint32_t mentions = instruction->arch.mentions;
    if (mentions & kept_registers(builder->context)) loan = emit_loan(builder, mentions, 1);
    add_mark(builder, instruction->pc, loan.borrowed);
    for (int i = 0; i < instruction->length / WORD; i++) emit(builder, word_of(instruction, i));
    if (loan.lent) emit_repayment(builder, &loan);
}

/* The same load, from the address in a register. */
static uint32_t literal_load(uint32_t word, int base) {
    static const uint32_t loads[2][4] = {
        {0xb9400000, 0xf9400000, 0xb9800000, 0xf9800000},
        {0xbd400000, 0xfd400000, 0x3dc00000, 0},
    };
    return loads[bit(word, 26)][field(word, 30, 2)] | base << RN | register_at(word, RT);
}

static void emit_pc_relative(struct builder *builder, const struct instruction *instruction) {
    uint32_t word = instruction->arch.word;
    int result = register_at(word, RT);
    bool is_literal = instruction->arch.form == LITERAL;
    bool is_general = !is_literal || (instruction->loads && !bit(word, 26));
    bool goes_home = is_general && is_kept(builder, result);
    if (is_literal) {
        emit_address(builder, SCRATCH, instruction->target);
        add_mark(builder, instruction->pc, 0);
        emit(builder, literal_load(goes_home ? with_register(word, RT, SCRATCH) : word, SCRATCH));
    } else {
        emit_address(builder, goes_home || result == ZERO ? SCRATCH : result, instruction->target);
    }
    if (!goes_home) return;
    emit_context(builder, SPARE);
    emit_store(builder, SCRATCH, SPARE, home(result));
}

/* Any access between a load-exclusive and its store can make the store fail, on some CPUs every
 * time, and so can an interrupt. So the load notes what it read, and the store swaps only if that
 * is still there. So it fails only if the value has changed, which also keeps the count steady. */

static int exclusive_width(uint32_t word) { return 1 + bit(word, 21); }
static int exclusive_value(int part) { return IN_CONTEXT(arch.exclusive_values) + 8 * part; }

static uint32_t loading_into(uint32_t word, const int *registers) {
    word = with_register(word, RT, registers[0]);
    return exclusive_width(word) == 2 ? with_register(word, RT2, registers[1]) : word;
}

static void emit_load_exclusive(struct builder *builder, const struct instruction *instruction) {
    uint32_t word = instruction->arch.word;
    int width = exclusive_width(word);
    struct loan loan = emit_loan(builder, instruction->arch.mentions, 1 + width);
    const int base = loan.temporaries[0], *loaded = loan.temporaries + 1;
    emit_sum(builder, loaded[0], register_at(word, RN), 0);
    emit_store(builder, loaded[0], base, IN_CONTEXT(arch.exclusive_address));
    add_mark(builder, instruction->pc, loan.borrowed);
    emit(builder, loading_into(word, loaded));
    for (int part = 0; part < width; part++) {
        emit_store(builder, loaded[part], base, exclusive_value(part));
        emit_move(builder, register_at(word, part ? RT2 : RT), loaded[part]);
    }
    emit_repayment(builder, &loan);
}

static void emit_store_exclusive(struct builder *builder, const struct instruction *instruction) {
    const uint32_t as_acquiring_load = 1 << 22 | 1 << 15 | ZERO << RM;
    uint32_t word = instruction->arch.word;
    int width = exclusive_width(word);
    struct loan loan = emit_loan(builder, instruction->arch.mentions, 1 + 2 * width);
    const int base = loan.temporaries[0], *expected = loan.temporaries + 1;
    const int *found = expected + width, status = expected[0];
    emit_load(builder, status, base, IN_CONTEXT(arch.exclusive_address));
    emit_difference(builder, status, register_at(word, RN), status);
    uint8_t *elsewhere = emit(builder, if_not_zero(status)), *again = builder->code;
    for (int part = 0; part < width; part++)
        emit_load(builder, expected[part], base, exclusive_value(part));
    add_mark(builder, instruction->pc, loan.borrowed);
    emit(builder, loading_into(word | as_acquiring_load, found));
    for (int part = 0; part < width; part++)
        emit_xor(builder, expected[part], expected[part], found[part]);
    if (width == 2) emit_or(builder, status, status, expected[1]);
    uint8_t *changed = emit(builder, if_not_zero(status));
    add_mark(builder, instruction->pc, loan.borrowed);
    emit(builder, with_register(word, RM, status));
    aim_branch(emit(builder, if_not_zero(status)), again);
    uint8_t *stored = emit(builder, JUMP);
    land(builder, elsewhere);
    land(builder, changed);
    emit_number(builder, status, 1);
    land(builder, stored);
    emit_move(builder, register_at(word, RM), status);
    emit_store(builder, ZERO, base, IN_CONTEXT(arch.exclusive_address));
    emit_repayment(builder, &loan);
}

void arch_emit_plain(struct builder *builder, const struct instruction *instruction) {
    builder->context->arch.uses_sve |= instruction->arch.is_sve && has_sve();
    switch ((enum form)instruction->arch.form) {
    case ADDRESS:
    case LITERAL:
        return emit_pc_relative(builder, instruction);
    case LOAD_EXCLUSIVE:
        return emit_load_exclusive(builder, instruction);
    case STORE_EXCLUSIVE:
        return emit_store_exclusive(builder, instruction);
    case CLEAR_EXCLUSIVE:
        emit_context(builder, SCRATCH);
        emit_store(builder, ZERO, SCRATCH, IN_CONTEXT(arch.exclusive_address));
        /* fall through */
    case COPIED:
    case BLOCK_COPY:
    case BLOCK_FILL:
        emit_copy(builder, instruction);
    }
}
