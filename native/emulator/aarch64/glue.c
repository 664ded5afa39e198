/* Moves a thread's registers between native code, translated code, C and the kernel. */
#include <signal.h>

#include "assembler.h"
#include "native.h"

/* The dispatcher uses no vector register, but each of its system calls clears the state of SVE. */
static void round_trip(struct context *context) {
    struct arch_context *arch = &context->arch;
    if (arch->holds_cursor) context->cursor = (uint64_t *)arch->cursor_register;
    else context->registers.general[CURSOR] = arch->cursor_register;
    bool uses_sve = arch->uses_sve;
    if (uses_sve) save_sve(arch->sve_state);
    dispatch(context);
    if (uses_sve) restore_sve(arch->sve_state);
    if (!arch->destination) go_native(context);
}

static void emit_each_register(struct builder *builder,
                               void (*emit_access)(struct builder *, int, int, int)) {
    for (int reg = X0; reg <= X30; reg++)
        if (reg != SCRATCH && reg != SPARE)
            emit_access(builder, reg, SCRATCH,
                        reg == CURSOR ? (int)IN_CONTEXT(arch.cursor_register) : home(reg));
}

/* Saves the guest's registers, calls the dispatcher, and goes where that has aimed. */
static void emit_round_trip(struct builder *builder) {
    struct arch_context *arch = &builder->context->arch;
    arch->save = builder->code;
    emit_context(builder, SCRATCH);
    emit_store_32(builder, SPARE, SCRATCH, IN_CONTEXT(exit));
    emit_each_register(builder, emit_store);
    emit_read_flags(builder, X0);
    emit_store(builder, X0, SCRATCH, IN_CONTEXT(registers.flags));
    emit_sum(builder, X0, SP, 0);
    emit_store(builder, X0, SCRATCH, home(SP));
    emit_load(builder, X0, SCRATCH, IN_CONTEXT(dispatcher_stack));
    uint8_t *stay = emit(builder, if_zero(X0));
    emit_sum(builder, SP, X0, 0);
    land(builder, stay);
    emit_move(builder, X0, SCRATCH);
    emit_address(builder, X16, (uint64_t)round_trip);
    emit(builder, CALL_THROUGH | X16 << RN);

    arch->restore = builder->code;
    emit_context(builder, SCRATCH);
    emit_load(builder, X0, SCRATCH, IN_CONTEXT(registers.flags));
    emit_write_flags(builder, X0);
    emit_load(builder, X0, SCRATCH, home(SP));
    emit_sum(builder, SP, X0, 0);
    emit_each_register(builder, emit_load);
    emit_load(builder, SPARE, SCRATCH, IN_CONTEXT(arch.destination));
    emit(builder, JUMP_THROUGH | SPARE << RN);
}

static void emit_ways_out(struct builder *builder) {
    struct arch_context *arch = &builder->context->arch;
    arch->lookup_missed = builder->code;
    arch_emit_arrival(builder, BY_CALL, 0);
    emit_context(builder, SCRATCH);
    emit_store(builder, SOUGHT, SCRATCH, IN_CONTEXT(registers.pc));
    arch_emit_exit(builder, EXIT_LOOKUP_MISSED);

    /* A signal that interrupts the call must find all of the guest's registers in place. */
    arch->syscall = builder->code;
    emit_read(builder, SPARE, SPARE);
    emit_read(builder, SCRATCH, SCRATCH);
    arch->in_syscall = emit(builder, SYSCALL);
    arch_emit_exit(builder, EXIT_SYSCALL_DONE);

    arch->reentry = builder->code;
    arch_emit_exit(builder, EXIT_SIGNAL_RETURNED);
}

/* The lookup table comes first in the cache, where it is aligned to its size and within reach. */
bool arch_init_context(struct context *context, int index) {
    (void)index;
    context->arch.lookups = (uint64_t *)context->cache;
    uint8_t *start = (uint8_t *)(context->arch.lookups + LOOKUPS);
    struct builder builder = {.context = context, .code = start};
    emit_round_trip(&builder);
    emit_ways_out(&builder);
    arch_sync_code(start, context->code = builder.code);
    return true;
}

void arch_clear_lookups(struct context *context) {
    uint64_t missed = (uint64_t)context->arch.lookup_missed;
    volatile uint64_t *lookups = context->arch.lookups;
#pragma GCC unroll 8
    for (int i = 0; i < LOOKUPS; i++) lookups[i] = missed;
    /* A context that is no longer stale is being flushed by its own thread. */
    if (!context->stale) context->arch.veneers = context->arch.veneers_end = NULL;
}

static void aim(struct context *context, const uint8_t *destination, bool holds_cursor) {
    context->arch.destination = destination;
    context->arch.holds_cursor = holds_cursor;
    context->arch.cursor_register =
        holds_cursor ? (uint64_t)context->cursor : context->registers.general[CURSOR];
}

void arch_aim_at_code(struct context *context, const uint8_t *code) {
    aim(context, code, bit(kept_registers(context), CURSOR));
}

void arch_aim_at_syscall(struct context *context) { aim(context, context->arch.syscall, false); }

void arch_aim_at_guest(struct context *context, bool vacate) {
    context->arch.destination = NULL;
    context->arch.vacates = vacate;
}

void arch_run(struct context *context) {
    /* This starts a thread or a signal handler, which inherits no load-exclusive. */
    context->arch.exclusive_address = 0;
    if (!context->arch.destination) go_native(context);
    ((void (*)(void))context->arch.restore)();
    __builtin_unreachable();
}

void arch_last_syscall(volatile uint32_t *occupied, long number, long argument, uint64_t stack) {
    register long x0 __asm__("x0") = argument, x8 __asm__("x8") = number;
    __asm__ volatile("mov sp, %0\n stlr wzr, [%1]\n svc 0"
                     :
                     : "r"(stack), "r"(occupied), "r"(x0), "r"(x8)
                     : "memory");
    __builtin_unreachable();
}

enum interruption arch_interruption(const struct context *context, uint64_t host) {
    uint64_t offset = host - (uint64_t)context->arch.in_syscall;
    return offset == 0 ? BEFORE_SYSCALL : offset == SYSCALL_LENGTH ? AFTER_SYSCALL : IN_OTHER_CODE;
}

uint64_t *arch_frame_pc(ucontext_t *frame) { return (uint64_t *)&frame->uc_mcontext.pc; }

void arch_recover(struct context *context, const struct mark *mark, ucontext_t *frame) {
    uint32_t kept = kept_registers(context);
    for (int reg = X0; reg <= SPARE; reg++) {
        bool is_away = bit(kept, reg) ? !(mark->borrowed & lent_bit(reg))
                                      : reg < BORROWABLE && bit(mark->borrowed, reg);
        if (is_away && reg == CURSOR) context->cursor = (uint64_t *)frame->uc_mcontext.regs[reg];
        if (is_away) frame->uc_mcontext.regs[reg] = context->registers.general[reg];
    }
}

ucontext_t *arch_returning_frame(const struct registers *registers) {
    return (ucontext_t *)(registers->general[SP] + sizeof(siginfo_t));
}

/* The fixed code has no register to spare, so those that it keeps go home from the frame. */
uint64_t arch_reentry(struct context *context) {
    const ucontext_t *frame = arch_returning_frame(&context->registers);
    context->registers.general[SCRATCH] = frame->uc_mcontext.regs[SCRATCH];
    context->registers.general[SPARE] = frame->uc_mcontext.regs[SPARE];
    context->arch.holds_cursor = false;
    context->arch.exclusive_address = 0;
    return (uint64_t)context->arch.reentry;
}

void arch_hook_entry(void);
extern const uint8_t arch_hook[];

void arch_write_hook(uint8_t *code) {
    void (*entry)(void) = arch_hook_entry;
    memcpy(code, arch_hook, HOOK_LENGTH - sizeof entry);
    memcpy(code + HOOK_LENGTH - sizeof entry, &entry, sizeof entry);
}

_Static_assert(offsetof(struct registers, pc) == 264 && HOOK_LENGTH == 24, "the assembly below");

__asm__(
    ".pushsection .text\n"
    /* Each starts with BTI C, which older assemblers know only by number. */
    ".macro function name\n"
    "    .globl \\name; .hidden \\name; .type \\name, %function; .p2align 4\n"
    "\\name: hint 34\n"
    ".endm\n"
    ".macro each_register action\n"
    "    .irp n, " FIRST_16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30\n"
    "        \\action x\\n, [sp, 8 * \\n]\n"
    "    .endr\n"
    ".endm\n"

    /* Builds a `struct registers` whose pc is X17, and passes it to the handler. X16 and X17 are
     * free at the start of a function, and RET needs no landing pad at its target. */
    ".macro enter_c handler\n"
    "    mov x16, sp; sub sp, sp, 272\n"
    "    each_register str\n"
    "    mrs x0, nzcv; stp x16, x0, [sp, 248]; str x17, [sp, 264]\n"
    "    mov x0, sp; bl \\handler\n"
    "    each_register ldr\n"
    "    ldr x16, [sp, 248]; ldr x17, [sp, 264]; mov sp, x16; ret x17\n"
    ".endm\n"
    "function arch_request; enter_c on_request\n"
    "function arch_signal_entry; enter_c on_signal\n"
    "function arch_hook_entry; enter_c on_hook\n"
    "function arch_hook; adr x17, . - 4; ldr x16, . + 8; br x16\n"

    "function arch_clone\n"
    "    mov x8, x0; mov x9, x2; mov x10, x3; mov x11, x4; mov x12, sp\n"
    "    ldr x4, [x1, 32]; ldp x2, x3, [x1, 16]; ldp x0, x1, [x1]\n"
    "    svc 0\n"
    "    cbz x0, 1f; ret\n"
    "1:  mov x1, sp; cmp x1, x12; csel x1, xzr, x1, eq\n"
    "    mov x0, x10; and sp, x11, -16; blr x9\n"

    /* A return without a call makes the test fail where a guarded control stack would object. */
    "function arch_known_loop\n"
    "    mov x15, x30\n"
    "1:  bl 4f; adr x18, 4f; blr x18\n"
    "    adr x16, 2f; br x16\n"
    "2:  hint 34; adr x30, 3f; ret\n"
    "3:  nop; tbnz x0, 63, 4f; subs x0, x0, 1; b.ne 1b\n"
    "    ret x15\n"
    "4:  hint 34; ret\n"
    ".popsection\n");
