/* Resumes native code at any instruction.
 *
 * A jump would need a register for its target, and every one may be live. Only the kernel can set
 * them all and the PC at once, so this builds a signal frame and returns from it.
 */
#include "native.h"

#include <signal.h>
#include <sys/auxv.h>

enum { HAS_SVE = 1 << 22, HAS_DIT = 1 << 24, HAS_SSBS = 1 << 28 };
enum { VECTORS_RECORD = 0x46508001, EXTRA_RECORD = 0x45585401, SVE_RECORD = 0x53564501 };

struct record {
    uint32_t magic, size;
};

/* The kernel's `struct rt_sigframe`. Without SVE, zeroes end its records after the first. */
struct frame {
    siginfo_t info;
    uint8_t context[offsetof(ucontext_t, uc_mcontext.__reserved)];
    struct {
        struct record record;
        uint32_t status, control;
        uint8_t registers[32 * 16];
    } vectors;
    /* Long vectors do not fit the usual room, and this record says that there is more. */
    struct {
        struct record record;
        void *start;
        uint32_t size, reserved[3];
    } extra;
    uint8_t end[16];
    struct {
        struct record record;
        uint16_t vector_length, reserved[3];
    } sve;
    uint8_t sve_state[];
};

static uint64_t capabilities;

static __attribute__((constructor)) void read_capabilities(void) {
    capabilities = getauxval(AT_HWCAP);
}

bool has_sve(void) { return capabilities & HAS_SVE; }

#define FOR_16 ".irp n, " FIRST_16 "\n"
#define FOR_32 ".irp n, " FIRST_16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
#define WITH_VECTORS ".arch_extension fp\n .arch_extension simd\n .arch_extension sve\n"
/* Leaves the operand at the predicates. */
#define MOVE_SVE_VECTORS(how) \
    WITH_VECTORS FOR_32 how " z\\n, [%0, \\n, mul vl]\n .endr\n" \
    "addvl %0, %0, 16\n addvl %0, %0, 16\n"
#define MOVE_PREDICATES(how) FOR_16 how " p\\n, [%0, \\n, mul vl]\n .endr\n"

void save_sve(uint8_t *state) {
    __asm__ volatile(MOVE_SVE_VECTORS("str") MOVE_PREDICATES("str")
                     "rdffr p0.b\n str p0, [%0, 16, mul vl]\n ldr p0, [%0]"
                     : "+r"(state)
                     :
                     : "memory");
}

void restore_sve(const uint8_t *state) {
    __asm__ volatile(MOVE_SVE_VECTORS("ldr") "ldr p0, [%0, 16, mul vl]\n wrffr p0.b\n"
                     MOVE_PREDICATES("ldr")
                     : "+r"(state)
                     :
                     : "memory");
}

static uint64_t sve_vector_length(void) {
    uint64_t length;
    __asm__ volatile(WITH_VECTORS "rdvl %0, 1" : "=r"(length));
    return length;
}

static void save_vectors(struct frame *frame) {
    uint64_t status, control;
    __asm__ volatile(WITH_VECTORS FOR_32 "str q\\n, [%2, 16 * \\n]\n .endr\n"
                     "mrs %0, fpsr\n mrs %1, fpcr"
                     : "=&r"(status), "=&r"(control)
                     : "r"(frame->vectors.registers)
                     : "memory");
    frame->vectors.record = (struct record){VECTORS_RECORD, sizeof frame->vectors};
    frame->vectors.status = status;
    frame->vectors.control = control;
}

/* The switches for constant-time instructions and for speculation, which lie beside the flags. */
static uint64_t modes(void) {
    uint64_t dit = 0, ssbs = 0;
    if (capabilities & HAS_DIT) __asm__ volatile("mrs %0, s3_3_c4_c2_5" : "=r"(dit));
    if (capabilities & HAS_SSBS) __asm__ volatile("mrs %0, s3_3_c4_c2_6" : "=r"(ssbs));
    return dit | ssbs;
}

static _Noreturn void return_from_frame(struct context *context) {
    uint32_t unused, *occupied = context->arch.vacates ? (uint32_t *)&context->occupied : &unused;
    size_t length = context->arch.uses_sve ? sve_vector_length() : 0;
    size_t sve_size = (32 * length + 17 * length / 8 + 15) & -16;
    size_t size = sizeof(struct frame) + sve_size + sizeof(struct record[2]);
    uint8_t room[size] __attribute__((aligned(16)));
    struct frame *frame = memset(room, 0, size);
    /* Before any system call, which would clear the state of SVE. */
    save_vectors(frame);
    if (length) {
        save_sve(frame->sve_state);
        frame->extra.record = (struct record){EXTRA_RECORD, sizeof frame->extra};
        frame->extra.start = &frame->sve;
        frame->extra.size = size - offsetof(struct frame, sve);
        frame->sve.record = (struct record){SVE_RECORD, sizeof frame->sve + sve_size};
        frame->sve.vector_length = length;
    }
    ucontext_t *state = (ucontext_t *)frame->context;
    for (int reg = X0; reg <= X30; reg++)
        state->uc_mcontext.regs[reg] = context->registers.general[reg];
    state->uc_mcontext.sp = context->registers.general[SP];
    state->uc_mcontext.pc = context->registers.pc;
    state->uc_mcontext.pstate = context->registers.flags | modes();
    *(uint64_t *)&state->uc_sigmask = block_signals();
    KERNEL(SYS_sigaltstack, NULL, &state->uc_stack);
    arch_last_syscall(occupied, SYS_rt_sigreturn, 0, (uint64_t)frame);
}

void go_native(struct context *context) {
    uint64_t depth = (uint8_t *)__builtin_frame_address(0) - context->stack;
    if (!context->arch.vacates || depth > sizeof context->stack) return_from_frame(context);
    /* Another thread may take the context, and its stack, before the kernel has read the frame.
     * Go keeps a frame pointer just below its stack pointer. */
    register struct context *argument __asm__("x0") = context;
    __asm__ volatile("mov sp, %0\n blr %1"
                     :
                     : "r"((context->registers.general[SP] - 16) & -16), "r"(return_from_frame),
                       "r"(argument)
                     : "memory");
    __builtin_unreachable();
}
