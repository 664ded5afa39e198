/* Functions of known cost and odd instructions. Every architecture has those above the line. */
    .arch armv8.5-a+sve
.macro function name
    .globl \name
    .type \name, %function
\name:
.endm
/* A system call, and a jump to code that is not translated yet. */
.macro disturb
    mov x8, 172 /* getpid */
    svc 0
    adr x8, 9f
    br x8
9:
.endm

    .text
/* Two instructions a round. */
function spin
1:  subs x0, x0, 1
    b.ne 1b
    ret

/* A round is 8 instructions, of which 3 branch, 2 load and 2 store. */
function mixed
1:  str x30, [sp, -16]!
    str x0, [sp, 8]
    bl 2f
    ldr x0, [sp, 8]
    ldr x30, [sp], 16
    subs x0, x0, 1
    b.ne 1b
2:  ret

/* Loads from its argument at `faulting_load`, and returns the value. */
function load_from
function faulting_load
    ldr x0, [x0]
function after_faulting_load
    ret

/* The same number of instructions whatever the stride: (start, size, stride). */
function walk
    lsr x3, x1, 3
    sub x1, x1, 1
    mov x4, 0
1:  ldr x5, [x0, x4]
    add x4, x4, x2
    and x4, x4, x1
    subs x3, x3, 1
    b.ne 1b
    ret

/* Code to copy, which returns 0. RETURNED_SHIFT in frame.h says where that number is. */
function returning_template
    mov x0, 0
    ret
function returning_template_end

/* Runs something that cannot be translated, and returns 7. */
function untranslatable
    hint 39 /* PACM */
    mov x0, 7
    ret

/* ------------------------------------------------------------------------------------------ */

/* The carry lives through a call, a return, an indirect jump, a system call and a back edge. */
function keep_flags
    mov x9, x30
    mov x1, 0
    mov x2, 42
1:  cmp x1, x1
    bl 2f
    disturb
    adc x1, x1, xzr
    sub x2, x2, 1
    cbnz x2, 1b
    mov x0, x1
    b.al 3f
    udf 0
2:  ret
3:  ret x9

/* Go keeps a frame pointer there. */
function keep_below_stack
    mov x1, 42
    stur x1, [sp, -8]
    disturb
    ldur x0, [sp, -8]
    ret

/* The registers that the translator keeps, as operands, bases, conditions and branch targets. */
function use_kept_registers
    mov x9, x30
    adrp x15, table
    add x15, x15, :lo12:table
    mov x18, 1
    ldr x14, [x15, x18, lsl 3]
    ldp x18, x0, [x15], 16
    ldr x15, [x15, -16]
    madd x14, x15, x18, x14
    disturb
    fmov d0, x14
    fmov x15, d0
    cbz x15, 3f
    tbz x18, 1, 3f
    tbnz x14, 0, 3f
    adr x14, 1f
    br x14
1:  adr x18, 2f
    blr x18
    ret x9
2:  sub x0, x15, 2
    mov x15, x30
    ret x15
3:  udf 0

function load_literals
    ldr x15, 1f
    ldr w18, 2f
    ldrsw x14, 3f
    ldr xzr, 1f
    ldr s0, 2f
    ldr d15, 1f
    ldr q18, 1f
    prfm pldl1keep, 1f
    adr xzr, 1f
    fmov w1, s0
    fmov x2, d15
    mov w3, v18.s[2]
    .irp name, x18, x14, x1, x2, x3
    add x15, x15, \name
    .endr
    mov x0, x15
    ret
    .p2align 4
1:  .quad 20
2:  .word 3
3:  .word -7

/* Adds 1 by each form of exclusive access. */
function add_exclusively
    sub sp, sp, 16
    mov x0, 37
    stp xzr, x0, [sp]
    add x15, sp, 8
1:  ldaxrb w18, [x15]
    add w18, w18, 1
    stlxrb w14, w18, [x15]
    cbnz w14, 1b
2:  ldxr w0, [x15]
    add w0, w0, 1
    stxr w1, w0, [x15]
    cbnz w1, 2b
3:  ldxp x14, x18, [sp]
    add x18, x18, 1
    stxp w15, x14, x18, [sp]
    cbnz w15, 3b
4:  ldxp xzr, x1, [sp]
    add x1, x1, 1
    stxp w2, x1, x1, [sp]
    cbnz w2, 4b
    /* These two must fail: one follows a store-exclusive, and one CLREX. */
    stxr w3, xzr, [sp]
    ldxr x0, [sp]
    clrex
    stxr w4, xzr, [sp]
    and w3, w3, w4
    ldr x0, [sp], 16
    add x0, x0, x3
    ret

/* (counter, rounds) */
function increment
1:  ldxr x2, [x0]
    add x2, x2, 1
    stxr w3, x2, [x0]
    cbnz w3, 1b
    subs x1, x1, 1
    b.ne 1b
    ret

function use_atomics
    stp xzr, xzr, [sp, -16]!
    mov x14, 0
    mov x15, 0
    mov x18, 30
    mov x17, x19
    mov x19, 10
    casp x14, x15, x18, x19, [sp]
    mov x19, x17
    mov x15, 2
    ldadd x15, x18, [sp]
    ldp x0, x1, [sp], 16
    add x0, x0, x1
    ret

/* The bit's branch is first taken when its target lies out of its reach in the cache. */
function branch_far
    mov x0, 0
    mov x1, 0
1:  tbnz x1, 0, 2f
    .rept 5000
    add x15, x15, x18
    .endr
2:  add x0, x0, 1
    add x1, x1, 1
    cmp x1, 42
    b.ne 1b
    ret

function sign_pointers
    paciasp
    stp x29, x30, [sp, -16]!
    mov x0, 39
    adr x15, 1f
    mov x18, 77
    pacia x15, x18
    blraa x15, x18
    adr x1, 1f
    pacizb x1
    blrabz x1
    adr x1, 1f
    pacib x1, sp
    blrab x1, sp
    adr x14, 2f
    paciza x14
    braaz x14
1:  pacibsp
    add x0, x0, 1
    retab
2:  ldp x29, x30, [sp], 16
    retaa

/* The last element of a vector, and a predicate, live while new code is translated. */
.macro with_long_vector middle:vararg
    ptrue p15.d
    ptrue p7.d
    mov z31.d, 42
    setffr
    \middle
    adr x1, 1f
    br x1
1:  rdffr p0.b, p15/z
    and p0.b, p7/z, p0.b, p0.b
    cntp x1, p7, p0.d
    decd x1
    lastb x0, p7, z31.d
    add x0, x0, x1
    ret
.endm

function keep_long_vectors
    with_long_vector nop

function keep_long_vectors_while_leaving
    with_long_vector hint 39

/* Every register has a value of its own while the code in the middle runs. */
.macro with_every_register middle:vararg
    sub sp, sp, 256
    .irp n, 19,20,21,22,23,24,25,26,27,28,29,30
    str x\n, [sp, 8 * \n]
    .endr
    cmp x0, x0
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
    mov x\n, \n + 100
    .endr
    fmov d0, x1
    fmov d31, x2
    \middle
    cset x0, ne
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
    sub x\n, x\n, \n + 100
    orr x0, x0, x\n
    .endr
    add d0, d0, d31
    fmov x1, d0
    add x0, x0, x1
    sub x0, x0, 203 - 42
    .irp n, 19,20,21,22,23,24,25,26,27,28,29,30
    ldr x\n, [sp, 8 * \n]
    .endr
    add sp, sp, 256
    ret
.endm

function keep_registers_while_leaving
    with_every_register hint 39

/* Faults for a handler that checks the registers, and then steps over the instruction. */
function fault_plainly
    with_every_register ldr x0, [x1]

function fault_on_kept_registers
    with_every_register ldp x14, x15, [x18]

function fault_exclusively
    with_every_register ldxp x14, x15, [x12]

function trap
    with_every_register brk 0

.macro send_signal
    mov x8, 172 /* getpid */
    svc 0
    mov x1, 10 /* SIGUSR1 */
    mov x8, 129 /* kill */
    svc 0
    nop
    mov x1, 101
    mov x8, 108
.endm

function signal_in_system_call
    with_every_register send_signal

/* Reads a new line each round: (start, rounds). */
function walk_by_long_vectors
    mov x18, 0
    ptrue p0.d, vl1
1:  ld1d z0.d, p0/z, [x0, x18, lsl 3]
    add x18, x18, 8
    subs x1, x1, 1
    b.ne 1b
    ret

/* (start, size): fills the first half with 42, and copies that to the second. Older assemblers
 * know these instructions only by number. */
function fill_and_copy_blocks
    lsr x1, x1, 1
    mov x15, x0
    mov x18, x1
    mov x14, 42
    .inst 0x19ce064f, 0x19ce464f, 0x19ce864f /* SETP, SETM, SETE [x15]!, x18!, x14 */
    add x15, x0, x1
    mov x14, x0
    mov x18, x1
    .inst 0x190e064f, 0x194e064f, 0x198e064f /* CPYFP, CPYFM, CPYFE [x15]!, [x14]!, x18! */
    add x0, x0, x1, lsl 1
    ldurb w0, [x0, -1]
    ret

    .data
table:
    .quad 2, 40

    .section .note.GNU-stack, "", %progbits
