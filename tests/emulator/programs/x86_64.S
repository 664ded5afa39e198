/* Functions of known cost and odd instructions. Every architecture has those above the line. */
.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

    .text
/* Two instructions a round. */
function spin
1:  dec %rdi
    jnz 1b
    ret

/* A round is 8 instructions, of which 3 branch, 2 load and 2 store. */
function mixed
1:  push %rdi
    call 2f
    pop %rdi
    nop
    nop
    dec %rdi
    jnz 1b
2:  ret

/* Loads from its argument at `faulting_load`, and returns the value. */
function load_from
function faulting_load
    mov (%rdi), %rax
function after_faulting_load
    ret

/* The same number of instructions whatever the stride: (start, size, stride). */
function walk
    mov %rsi, %rcx
    shr $3, %rcx
    dec %rsi
    xor %eax, %eax
1:  mov (%rdi,%rax), %r8
    add %rdx, %rax
    and %rsi, %rax
    dec %rcx
    jnz 1b
    ret

/* Code to copy, which returns 0. RETURNED_SHIFT in frame.h says where that number is. */
function returning_template
    mov $0, %eax
    ret
function returning_template_end

/* Runs something that cannot be translated, and returns 7. */
function untranslatable
    mov %cs, %eax
    push %rax
    lea 1f(%rip), %rax
    push %rax
    lretq
1:  mov $7, %eax
    ret

/* ------------------------------------------------------------------------------------------ */

function return_and_pop
    push $1
    push $41
    call 1f
    ret
1:  mov 8(%rsp), %rax
    add 16(%rsp), %rax
    ret $16

/* The carry lives through a call, a return, an indirect jump and a loop's back edge. */
function keep_flags
    xor %eax, %eax
    mov $42, %ecx
    lea 2f(%rip), %rdx
1:  stc
    call 3f
    jmp *%rdx
2:  adc $0, %eax
    loop 1b
    jrcxz 3f
    ud2
3:  ret

function keep_red_zone
    mov $16, %ecx
1:  mov %rcx, -136(%rsp,%rcx,8)
    loop 1b
    lea 2f(%rip), %rax
    jmp *%rax
2:  mov $39, %eax /* getpid */
    syscall
    mov $-94, %rax
    mov $16, %ecx
3:  add -136(%rsp,%rcx,8), %rax
    loop 3b
    ret

/* The registers that the translator borrows, as operands, bases and branch targets. */
function use_borrowed_registers
    lea table(%rip), %r11
    mov $1, %r10d
    mov (%r11,%r10,8), %rcx
    xchg %rcx, %r10
    push %r10
    lea 1f(%rip), %r11
    jmp *%r11
1:  pop %r11
    add table(%rip), %r11
    lea 2f(%rip), %r10
    call *%r10
    ret
2:  mov %r11, %rax
    ret

/* Paths that last named different kept registers meet, with the carry live. */
function join_with_kept_registers
    xor %r10d, %r10d
    xor %r11d, %r11d
    mov $12, %ecx
1:  call 4f
    test $1, %cl
    jz 2f
    inc %r10
2:  test $2, %cl
    stc
    jz 3f
    lea 4(%r11), %r11
3:  jnc 4f
    loop 1b
    lea 12(%r10,%r11), %rax
4:  ret

/* A round of 10 instructions jumps through a fixed pointer, with the carry set, and swaps it. */
function swap_pointer
    xor %eax, %eax
    lea 3f(%rip), %rcx
1:  stc
    call 2f
    xchg %rcx, pointer(%rip)
    nop
    nop
    dec %rdi
    jnz 1b
    ret
2:  jmp *pointer(%rip)
3:  adc $0, %eax
    ret
first_target:
    adc $2, %eax
    ret

/* Three instructions a round, like a function that tail-calls itself through its PLT entry. */
function loop_through_pointer
round:
    dec %rdi
    jz 1f
    jmp *next_round(%rip)
1:  ret

function use_gs
    rdgsbase %rdx
    lea table(%rip), %rax
    wrgsbase %rax
    mov %gs:0, %rax
    add %gs:8, %rax
    wrgsbase %rdx
    ret

/* Holds 42 in vector registers while new code is translated and a system call is made. */
function keep_vectors
    mov $21, %eax
    movq %rax, %xmm0
    movq %rax, %xmm15
    mov $39, %eax
    syscall
    paddq %xmm15, %xmm0
    movq %xmm0, %rax
    ret

/* Faults with known values in the borrowed registers, which a handler adds up. */
function fault_in_call
    mov $10, %r10d
    mov $11, %r11d
    mov $21, %ecx
    xor %eax, %eax
    call *(%rax,%r11)
    ud2

/* The same, where R10 is the guest's and R11 was last used by the translation. */
function fault_after_return
    mov $11, %r11d
    mov $21, %ecx
    call 1f
    mov $10, %r10d
    mov 0, %rax
1:  ret

function trap
    int3
function after_trap
    ret

function fill_by_string
    mov %rsi, %rcx
    rep stosb
    ret

    .data
    .balign 8
table:
    .quad 2, 40
pointer:
    .quad first_target
next_round:
    .quad round

    .section .note.GNU-stack, "", @progbits
