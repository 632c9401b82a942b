// Functions as assembly programmers and JIT compilers write them. Each stores its return address through its
// first argument, and faults at every PROBE, where self_unwind.c looks at the stack and then carries on.
#define FUNCTION(name) .globl name; .p2align 4; name:

// Long enough that a search from one PROBE meets the places that earlier searches passed.
#define STRETCH .rept 700; nop; .endr

#ifdef __x86_64__
#define PROBE movl (%r11), %r11d
#define ENTER movq (%rsp), %rax; movq %rax, (%rdi); xorl %r11d, %r11d

// Like OpenBLAS: no table, rbp as a counter, and the old sp in rbx while it uses an aligned buffer.
FUNCTION(realigning_kernel)
    ENTER; PROBE
    subq $24, %rsp; PROBE
    movq %rbx, (%rsp); movq %rbp, 8(%rsp); PROBE; STRETCH; PROBE
    movq %rsp, %rbx; STRETCH; PROBE
    subq $20000, %rsp; andq $-4096, %rsp; PROBE
    movl $2, %ebp
1:  PROBE; STRETCH; PROBE; STRETCH
    decl %ebp; jz 2f; jmp 1b
2:  movq %rbx, %rsp; PROBE
    movq (%rsp), %rbx; STRETCH; PROBE; movq 8(%rsp), %rbp; STRETCH; PROBE
    addq $24, %rsp; PROBE
    ret
FUNCTION(realigning_kernel_end)

// Keeps the old sp on the new stack.
FUNCTION(pivoting_kernel)
    ENTER
    pushq %rbp; movq %rsp, %rax; subq $200, %rsp; andq $-64, %rsp; movq %rax, 16(%rsp)
    movq $-1, %rbp; PROBE
    movq 16(%rsp), %rsp; popq %rbp; ret

// Its table is empty, and so points at a stale return address.
FUNCTION(misdescribed_kernel)
    .cfi_startproc
    ENTER
    pushq %rax; pushq %rsi; PROBE
    addq $16, %rsp; ret
    .cfi_endproc

// Leaves through a register, so only its frame pointer helps.
FUNCTION(framed_kernel)
    ENTER
    pushq %rbp; movq %rsp, %rbp; subq $32, %rsp; PROBE
    leave; popq %rax; jmp *%rax

// The same without one: rbp points at a stale return address's neighbour, which is code but follows no call.
FUNCTION(hopeless_kernel)
    ENTER
    pushq %rbp; incq %rsi; pushq %rsi; pushq %rbp; movq %rsp, %rbp; PROBE
    addq $16, %rsp; popq %rbp; popq %rax; jmp *%rax

#else
#define PROBE ldr wzr, [x9]
#define ENTER str x30, [x0]; mov x9, #0

FUNCTION(realigning_kernel)
    ENTER; PROBE
    stp x19, x30, [sp, #-32]!; PROBE
    str x29, [sp, #16]; PROBE
    mov x19, sp; STRETCH; PROBE
    sub x10, sp, #20480; and sp, x10, #-4096; PROBE
    mov x29, #2; mov x30, #7
1:  PROBE; STRETCH; PROBE; STRETCH
    sub x29, x29, #1; cbz x29, 2f; b 1b
2:  mov sp, x19; PROBE
    ldr x29, [sp, #16]; PROBE
    ldp x19, x30, [sp], #32; PROBE
    ret
FUNCTION(realigning_kernel_end)

FUNCTION(pivoting_kernel)
    ENTER
    stp x29, x30, [sp, #-16]!; mov x11, sp; sub x10, sp, #256; and sp, x10, #-64; str x11, [sp, #16]
    mov x29, #-1; PROBE
    ldr x29, [sp, #16]; mov sp, x29; ldp x29, x30, [sp], #16; ret

FUNCTION(misdescribed_kernel)
    .cfi_startproc
    ENTER
    str x30, [sp, #-16]!; mov x30, x1; PROBE
    ldr x30, [sp], #16; ret
    .cfi_endproc

FUNCTION(framed_kernel)
    ENTER
    stp x29, x30, [sp, #-48]!; mov x29, sp; PROBE
    ldp x29, x10, [sp], #48; br x10

FUNCTION(hopeless_kernel)
    ENTER
    stp x29, x30, [sp, #-32]!; add x1, x1, #4; stp x29, x1, [sp, #16]; add x29, sp, #16; PROBE
    ldp x29, x10, [sp], #32; br x10
#endif

.section .note.GNU-stack, "", %progbits
