/* The stubs that tripwires.h declares, for x86-64 and AArch64. */
#include "shim/backends/cuda/spill/tripwires.h"

#ifdef __CET__
#include <cet.h> /* one unmarked library would turn shadow stacks off for the whole process */
#endif

    .text
    .globl tripwires
    .hidden tripwires
    .type tripwires, %function
    .balign TRIPWIRE_SIZE
tripwires:
    .cfi_startproc
    .set index, 0
    .rept TRIPWIRE_COUNT
#if defined(__x86_64__)
    endbr64
    mov $index, %r11d
    jmp spring
#else
    hint #34 /* bti c */
    mov w17, #index
    b spring
#endif
    .balign TRIPWIRE_SIZE
    .set index, index + 1
    .endr

/* Saves every register that can hold an argument. */
spring:
#if defined(__x86_64__)
    .irp reg, rdi, rsi, rdx, rcx, r8, r9, rax
    push %\reg
    .cfi_adjust_cfa_offset 8
    .endr
    sub $128, %rsp
    .cfi_adjust_cfa_offset 128
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
    .endr
    mov %r11d, %edi
    call tripwire_spring
    mov %rax, %r11
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
    .endr
    add $128, %rsp
    .cfi_adjust_cfa_offset -128
    .irp reg, rax, r9, r8, rcx, rdx, rsi, rdi
    pop %\reg
    .cfi_adjust_cfa_offset -8
    .endr
    jmp *%r11
#else
    stp x8, x30, [sp, #-208]!
    .cfi_adjust_cfa_offset 208
    .cfi_rel_offset x30, 8
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    str x\n, [sp, #16 + 8 * \n]
    str q\n, [sp, #80 + 16 * \n]
    .endr
    mov w0, w17
    bl tripwire_spring
    mov x16, x0
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    ldr x\n, [sp, #16 + 8 * \n]
    ldr q\n, [sp, #80 + 16 * \n]
    .endr
    ldp x8, x30, [sp], #208
    .cfi_adjust_cfa_offset -208
    .cfi_restore x30
    br x16
#endif
    .cfi_endproc
    .size tripwires, . - tripwires

    .section .note.GNU-stack, "", %progbits
