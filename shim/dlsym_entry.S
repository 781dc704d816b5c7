/* The exported dlsym.
 *
 * glibc resolves RTLD_NEXT and RTLD_DEFAULT from the return address, so the real dlsym must see
 * the program's own. C cannot promise a tail call. This entry asks dlsym_route(handle, name,
 * caller) and os_dlsym_in_line which function should answer, restores the arguments, and jumps
 * there. */

#ifdef __CET__
#include <cet.h> /* one unmarked library would turn shadow stacks off for the whole process */
#endif

    .text
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov 24(%rsp), %rdx
    call dlsym_route
    mov %rax, %rdi
    call os_dlsym_in_line
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
#elif defined(__aarch64__)
    hint #34 /* bti c, spelt so that older assemblers take it */
    stp x29, x30, [sp, #-32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    mov x2, x30
    bl dlsym_route
    bl os_dlsym_in_line
    mov x16, x0 /* a guarded function accepts a jump only through x16 or x17 */
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x29
    .cfi_restore x30
    br x16
#else
#error "vramgov supports x86-64 and aarch64"
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

    .section .note.GNU-stack, "", %progbits
