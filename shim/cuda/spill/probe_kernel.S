    .section .rodata
    .globl probe_kernel_text
    .hidden probe_kernel_text
probe_kernel_text:
    .incbin "shim/cuda/spill/probe.ptx"
    .byte 0

    .section .note.GNU-stack, "", %progbits
