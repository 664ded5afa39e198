/* Moves a thread's registers between native code, translated code, C and the kernel. */
#include <cpuid.h>

#include "assembler.h"

/* Lookup tables go from here downwards, out of the way of a heap that starts low. */
#define LOOKUPS_TOP 0x7f000000

static void emit_set_exit(struct builder *builder, uint32_t number) {
    emit_store_number(builder, absolute(&builder->context->exit), number, sizeof number);
}

/* Saves the guest's registers, calls the dispatcher, and goes where that has aimed. */
static void emit_round_trip(struct builder *builder) {
    struct context *context = builder->context;
    struct arch_context *arch = &context->arch;
    arch->save[true] = builder->code;
    emit_store(builder, absolute(&context->cursor), CURSOR);
    uint8_t *kept = emit_skip(builder);
    arch->save_all = builder->code;
    emit_spill(builder, SCRATCH);
    emit_spill(builder, CURSOR);
    land(builder, kept);
    arch->save[false] = builder->code;
    for (int reg = RAX; reg <= R15; reg++)
        if (reg != SCRATCH && reg != CURSOR) emit_spill(builder, reg);
    emit_load(builder, RCX, absolute(&context->dispatcher_stack));
    uint8_t *stay = emit_skip_if_rcx_zero(builder);
    emit_move(builder, RSP, RCX);
    land(builder, stay);
    emit_step(builder, RSP, -RED_ZONE);
    emit_push_flags(builder);
    emit_pop(builder, absolute(&context->registers.flags));
    emit_align_stack(builder);
    emit_clear_direction(builder);
    emit_lea(builder, RDI, absolute(context));
    emit_constant(builder, RAX, (uint64_t)dispatch);
    emit_call_register(builder, RAX);

    arch->restore = builder->code;
    emit_push(builder, absolute(&context->registers.flags));
    emit_pop_flags(builder);
    for (int reg = RAX; reg <= R15; reg++)
        emit_load(builder, reg, reg == R11 ? absolute(&arch->r11_on_arrival) : home(builder, reg));
    emit_jump_through(builder, absolute(&arch->destination));
}

static void emit_ways_out(struct builder *builder) {
    struct context *context = builder->context;
    struct arch_context *arch = &context->arch;
    for (int records = false; records <= true; records++) {
        arch->lookup_missed[records] = builder->code;
        emit_lookup_start(builder, records);
        emit_store(builder, absolute(&context->registers.pc), SCRATCH);
        emit_lookup_end(builder, records);
        emit_set_exit(builder, EXIT_LOOKUP_MISSED);
        arch_link(emit_jump(builder), arch->save[records]);
    }
    arch->syscall = builder->code;
    emit_syscall(builder);
    emit_set_exit(builder, EXIT_SYSCALL_DONE);
    arch_link(emit_jump(builder), arch->save_all);

    arch->reentry = builder->code;
    emit_set_exit(builder, EXIT_SIGNAL_RETURNED);
    arch_link(emit_jump(builder), arch->save_all);

    /* Another thread may take the context at once, so the address travels on the stack. */
    arch->vacate = builder->code;
    emit_step(builder, RSP, -RED_ZONE);
    emit_push(builder, absolute(&context->registers.pc));
    emit_store_number(builder, absolute((void *)&context->occupied), false,
                      sizeof context->occupied);
    emit_return(builder, RED_ZONE);
}

static bool is_amd(void) {
    unsigned vendor;
    __get_cpuid_max(0, &vendor);
    return vendor == signature_AMD_ebx;
}

bool arch_init_context(struct context *context, int index) {
    size_t size = LOOKUPS * sizeof *context->arch.lookups;
    uint64_t *lookups =
        map_memory(LOOKUPS_TOP - (index + 1) * size, size, MAP_PRIVATE | MAP_32BIT | MAP_POPULATE);
    if (!lookups) return false;
    if (!fits_32((int64_t)lookups + size)) {
        KERNEL(SYS_munmap, lookups, size);
        return false;
    }

    context->arch.lookups = lookups;
    context->arch.has_fast_loop = is_amd();
    struct builder builder = {.context = context, .code = context->code};
    emit_round_trip(&builder);
    emit_ways_out(&builder);
    context->code = builder.code;
    return true;
}

void arch_clear_lookups(struct context *context) {
    uint64_t missed = (uint64_t)context->arch.lookup_missed[is_recording(context)];
    volatile uint64_t *lookups = context->arch.lookups;
#pragma GCC unroll 8
    for (int i = 0; i < LOOKUPS; i++) lookups[i] = missed;
}

static void aim(struct context *context, const void *destination, uint64_t r11) {
    context->arch.destination = (uint64_t)destination;
    context->arch.r11_on_arrival = r11;
}

void arch_aim_at_code(struct context *context, const uint8_t *code) {
    aim(context, code,
        is_recording(context) ? (uint64_t)context->cursor : context->registers.general[R11]);
}

void arch_aim_at_syscall(struct context *context) {
    aim(context, context->arch.syscall, context->registers.general[R11]);
}

void arch_aim_at_guest(struct context *context, bool vacate) {
    aim(context, vacate ? context->arch.vacate : (void *)context->registers.pc,
        context->registers.general[R11]);
}

void arch_run(struct context *context) {
    ((void (*)(void))context->arch.restore)();
    __builtin_unreachable();
}

void arch_last_syscall(volatile uint32_t *occupied, long number, long argument, uint64_t stack) {
    __asm__ volatile("mov %0, %%rsp; movl $0, (%1); syscall"
                     :
                     : "r"(stack), "r"(occupied), "a"(number), "D"(argument)
                     : "memory");
    __builtin_unreachable();
}

enum interruption arch_interruption(const struct context *context, uint64_t host) {
    uint64_t offset = host - (uint64_t)context->arch.syscall;
    return offset == 0 ? BEFORE_SYSCALL : offset == SYSCALL_LENGTH ? AFTER_SYSCALL : IN_OTHER_CODE;
}

uint64_t *arch_frame_pc(ucontext_t *frame) {
    return (uint64_t *)&frame->uc_mcontext.gregs[REG_RIP];
}

void arch_recover(struct context *context, const struct mark *mark, ucontext_t *frame) {
    static const uint8_t in_frame[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                       REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                       REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *saved = frame->uc_mcontext.gregs;
    uint16_t borrowed = (mark->borrowed ^ KEPT) & ~(CURSOR_PARKED | STACK_PUSHED);
    if (is_recording(context) && !(mark->borrowed & CURSOR_PARKED))
        context->cursor = (uint64_t *)saved[REG_R11];
    if (mark->borrowed & STACK_PUSHED) saved[REG_RSP] += 8;
    for (int reg = RAX; reg <= R15; reg++)
        if (borrowed >> reg & 1) saved[in_frame[reg]] = context->registers.general[reg];
}

ucontext_t *arch_returning_frame(const struct registers *registers) {
    return (ucontext_t *)registers->general[RSP];
}

uint64_t arch_reentry(struct context *context) { return (uint64_t)context->arch.reentry; }

void arch_hook_entry(void);

/* R11 is free at the start of a function. */
void arch_write_hook(uint8_t *code) {
    uint8_t bytes[HOOK_LENGTH + sizeof(uint64_t)];
    struct builder builder = {.code = bytes};
    emit_constant(&builder, R11, (uint64_t)arch_hook_entry);
    emit_call_register(&builder, R11);
    memcpy(code, bytes, HOOK_LENGTH);
}

_Static_assert(offsetof(struct registers, pc) == 136 && HOOK_LENGTH == 13, "the assembly below");

__asm__(
    ".pushsection .text\n"
    ".macro function name\n"
    "    .globl \\name; .hidden \\name; .type \\name, @function; .p2align 4\n"
    "\\name:\n"
    ".endm\n"
    ".macro each_register action\n"
    "    .set .Lslot, 0\n"
    "    .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "        \\action \\name\n"
    "        .set .Lslot, .Lslot + 8\n"
    "    .endr\n"
    ".endm\n"
    ".macro save name; mov %\\name, .Lslot(%rsp); .endm\n"
    ".macro reload name; .ifnc \\name, rsp; mov .Lslot(%rsp), %\\name; .endif; .endm\n"

    /* Builds a `struct registers` whose pc is R11, and passes it to the handler. */
    ".macro enter_c handler\n"
    "    lea -8(%rsp), %rsp; push %r11; pushf; lea -128(%rsp), %rsp\n"
    "    each_register save\n"
    "    addq $152, 32(%rsp)\n"
    "    mov %rsp, %rdi; call \\handler\n"
    "    each_register reload\n"
    "    mov 136(%rsp), %r11; mov 32(%rsp), %rsp; jmp *%r11\n"
    ".endm\n"
    "function arch_request; enter_c on_request\n"
    "function arch_signal_entry; enter_c on_signal\n"
    "function arch_hook_entry; pop %r11; sub $13, %r11; enter_c on_hook\n"

    "function arch_clone\n"
    "    push %rbx; push %r12; push %r13; push %r14\n"
    "    mov %rdx, %rbx; mov %rcx, %r12; mov %r8, %r13; mov %rsp, %r14; mov %rdi, %rax\n"
    "    mov (%rsi), %rdi; mov 16(%rsi), %rdx; mov 24(%rsi), %r10; mov 32(%rsi), %r8\n"
    "    mov 8(%rsi), %rsi\n"
    "    syscall\n"
    "    test %rax, %rax; jz 1f\n"
    "    pop %r14; pop %r13; pop %r12; pop %rbx; ret\n"
    "1:  mov %rsp, %rsi; cmp %rsp, %r14; cmove %rax, %rsi\n"
    "    mov %r12, %rdi; mov %r13, %rsp; and $-16, %rsp; call *%rbx\n"

    "function arch_known_loop\n"
    "1:  call 3f; lea 3f(%rip), %rax; call *%rax\n"
    "    lea 2f(%rip), %rax; jmp *%rax\n"
    "2:  dec %rdi; jnz 1b\n"
    "3:  ret\n"
    ".popsection\n");
