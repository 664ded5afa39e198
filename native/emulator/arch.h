/* What an architecture provides: a decoder, an emitter and register glue.
 *
 * Its machine.h defines `struct registers` (with `pc`), `struct arch_context`,
 * `struct arch_instruction`, `arch_syscall`, the accessors of registers and these constants:
 * SYSCALL_LENGTH, HOOK_LENGTH, MAX_EMITTED (bytes of host code for one instruction) and
 * KNOWN_LOOP_COST.
 */
#pragma once
#include <ucontext.h>

#include "emulator.h"

/* Decoder */

enum flow {
    FLOW_PLAIN,
    /* Plain, but raises a signal that reports the address after it. */
    FLOW_TRAP,
    FLOW_SYSCALL,
    FLOW_UNSUPPORTED,
    /* The rest count as branches. */
    FLOW_JUMP,
    FLOW_CONDITIONAL,
    FLOW_CALL,
    FLOW_INDIRECT_JUMP,
    FLOW_INDIRECT_CALL,
    FLOW_RETURN,
};

enum flags_use { FLAGS_MAYBE_READ, FLAGS_NOT_READ, FLAGS_OVERWRITTEN };

struct instruction {
    uint64_t pc, target;
    const uint8_t *bytes;
    uint8_t length, flow, flags_use, loads, stores;
    struct arch_instruction arch;
};

/* False if the bytes are no instruction or run past `available`. */
bool arch_decode(const uint8_t *bytes, size_t available, uint64_t pc, struct instruction *out);

/* Emitter. A function that returns a "site" has emitted a branch for `arch_link` to aim. */

struct builder {
    struct context *context;
    uint8_t *code;
    struct pending pending;
    /* Records written past the cursor. */
    uint16_t records;
    /* The offset of the current instruction in its region: an address that ASLR leaves alone. */
    uint32_t place;
    /* A bit for each of the translation's own registers that holds the guest's value for now. Like
     * `pending`, it is a constant of each place, and 0 at calls and lookups. */
    uint16_t lent;
    /* Room that `arch_emit_gap` has left before the trace, and that is still free. */
    uint8_t *gap, *gap_end;
};

/* The common code's side. Mark each host instruction that can fault on the guest's behalf. The
 * mark's `borrowed` also gets the bits of `builder->lent`. */
void add_mark(struct builder *builder, uint64_t pc, uint16_t borrowed);
int64_t *next_lane(struct builder *builder, int tally);
/* Adds `instruction` to `builder->pending`. */
void count_instruction(struct builder *builder, const struct instruction *instruction);

/* Comes before a trace that starts with a call's or a lookup's arrival, and is never run into. */
void arch_emit_gap(struct builder *builder);
void arch_emit_plain(struct builder *builder, const struct instruction *instruction);
uint8_t *arch_emit_jump(struct builder *builder);
/* Branches if the guest would, or with `inverted` if it would not. */
uint8_t *arch_emit_conditional(struct builder *builder, const struct instruction *instruction,
                               bool inverted);
/* A call of either kind returns to the code that is emitted next, a BY_LOOKUP arrival. */
uint8_t *arch_emit_call(struct builder *builder, const struct instruction *instruction);
/* Marks and counts the instruction, adds all that is pending, commits, and looks up the target. */
void arch_emit_indirect(struct builder *builder, const struct instruction *instruction);
/* Where an indirect jump in `region` will nearly always go, as a PLT entry's does; else 0. */
uint64_t arch_likely_target(const struct builder *builder, const struct instruction *jump,
                            const struct region *region);
/* Marks, counts and commits. Falls through if the jump is to `likely`, and else looks up. */
void arch_emit_likely_jump(struct builder *builder, const struct instruction *jump,
                           uint64_t likely);
/* For BY_LOOKUP, this also enters the code in the architecture's lookup table. */
void arch_emit_arrival(struct builder *builder, enum arrival arrival, uint64_t pc);
void arch_emit_add(struct builder *builder, int64_t *counter, int amount, bool flags_dead);
/* The registers that can stay lent from one instruction to the next. */
uint16_t arch_lendable(const struct context *context);
/* Moves the guest's values between registers and the context, until `builder->lent` is `lent`. */
void arch_emit_lending(struct builder *builder, uint16_t lent);
/* Stores `number` in `context->exit` and calls the dispatcher. */
void arch_emit_exit(struct builder *builder, uint32_t number);
/* Branches if the instruction's bytes have changed. */
uint8_t *arch_emit_change_check(struct builder *builder, const struct instruction *instruction);
void arch_link(uint8_t *site, const uint8_t *target);
/* Makes new code visible to the CPU. `arch_link` does so for its own change. */
void arch_sync_code(uint8_t *start, uint8_t *end);

/* Records for the models (model.h) are written past the cursor, and committed by advancing it. */
void arch_emit_record(struct builder *builder, uint64_t record);
void arch_emit_access_records(struct builder *builder, const struct instruction *instruction);
void arch_emit_outcome_record(struct builder *builder, const struct instruction *instruction);
void arch_emit_commit(struct builder *builder);
/* Branches if RECORDS_BEFORE_DRAIN records are waiting. */
uint8_t *arch_emit_drain_check(struct builder *builder, bool flags_dead);

/* Glue */

/* Emits the context's fixed code at `context->code` and advances it. False without memory. */
bool arch_init_context(struct context *context, int index);
/* Makes every lookup miss. Other threads call this while the context runs. */
void arch_clear_lookups(struct context *context);

/* Choose where the thread goes, with `context->registers`, when the dispatcher returns. */
void arch_aim_at_code(struct context *context, const uint8_t *code);
/* Makes the system call, and comes back with EXIT_SYSCALL_DONE. */
void arch_aim_at_syscall(struct context *context);
/* Goes to `registers.pc`. With `vacate`, it clears `occupied` as its last use of the context. */
void arch_aim_at_guest(struct context *context, bool vacate);
/* Goes there from outside the dispatcher. */
_Noreturn void arch_run(struct context *context);

/* Clears `occupied`, then makes a system call that does not return, with this stack pointer. */
_Noreturn void arch_last_syscall(volatile uint32_t *occupied, long number, long argument,
                                 uint64_t stack_pointer);
/* Makes a system call of the clone family. The child calls `start` on `stack`, with the stack
 * pointer that the kernel gave it, or 0 if it has the caller's. */
long arch_clone(long number, const long *arguments, void (*start)(struct context *, uint64_t),
                struct context *context, void *stack);

/* These three save the registers as they are on entry and pass them to on_request, on_signal and
 * on_hook. If that returns, they go on natively with the registers as it left them. */
uint64_t arch_request(service *serve, void *argument);
void arch_signal_entry(void);
/* Writes HOOK_LENGTH bytes that, at the start of a function, reach on_hook with `pc` there. */
void arch_write_hook(uint8_t *code);

enum interruption { IN_OTHER_CODE, BEFORE_SYSCALL, AFTER_SYSCALL };
enum interruption arch_interruption(const struct context *context, uint64_t host);
uint64_t *arch_frame_pc(ucontext_t *frame);
/* Puts the guest's values of borrowed registers in the frame, and the cursor in the context. */
void arch_recover(struct context *context, const struct mark *mark, ucontext_t *frame);
/* The frame that rt_sigreturn would restore. */
ucontext_t *arch_returning_frame(const struct registers *registers);
/* Fixed code that takes the guest's registers to the dispatcher, with EXIT_SIGNAL_RETURNED. */
uint64_t arch_reentry(struct context *context);

/* A function whose cost grows by KNOWN_LOOP_COST with each round, using each kind of branch. */
void arch_known_loop(uint64_t rounds);
