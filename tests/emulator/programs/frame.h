/* The little that the test programs need to know of an architecture. */
#if defined __x86_64__
#define FRAME_PC(frame) ((ucontext_t *)(frame))->uc_mcontext.gregs[REG_RIP]
#define FRAME_RESULT(frame) ((ucontext_t *)(frame))->uc_mcontext.gregs[REG_RAX]
#define TRACED_PC(registers) (registers).rip
#define RETURNED_SHIFT 8
#elif defined __aarch64__
#define FRAME_PC(frame) ((ucontext_t *)(frame))->uc_mcontext.pc
#define FRAME_RESULT(frame) ((ucontext_t *)(frame))->uc_mcontext.regs[0]
#define TRACED_PC(registers) (registers).pc
#define RETURNED_SHIFT 5
#endif
