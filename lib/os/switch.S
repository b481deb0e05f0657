/* SPDX-License-Identifier: MIT */
/*
 * Calling a function on another stack: see switch.h. libc's swapcontext() makes a system call each way for the signal
 * mask, leaves the registers as they are, and ends a backtrace.
 */
#define FUNCTION(name) .globl name; .hidden name; .type name, %function; .p2align 4; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name

/* gdb stops a backtrace where the stack seems to grow the wrong way, except in a function of this name. */
#define SWITCHER __morestack

/* DWARF's encoding for the address of a pointer, relative to here. */
#define BY_POINTER 0x9b

/* xpfo-malloc has its own names for these: see adapters/bridge.h. */
#define EXPORT(name) .globl name; .type name, %function; name:
#define LABEL(name) .globl name; .hidden name; name:

#define VARIABLE(name) .globl name; .hidden name; .type name, %object; .size name, 8; .p2align 3; name: .zero 8

	.bss
VARIABLE(os_vector_level)
VARIABLE(os_on_diversion)
VARIABLE(os_on_throw)

	.text
#ifdef __x86_64__
#include <cet.h>

FUNCTION(os_clear_registers)
	_CET_ENDBR
	.rept 8
	fldz
	.endr
	.rept 8
	fstp %st(0)
	.endr
	cmpl $1, os_vector_level(%rip)
	jae 1f
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	pxor %xmm\n, %xmm\n
	.endr
	jmp 2f
1:	vzeroall
	je 2f
	.irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	vpxord %zmm\n, %zmm\n, %zmm\n
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	kxorw %k\n, %k\n, %k\n
	.endr
2:	.irp r, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d
	xor %\r, %\r
	.endr
	ret
END(os_clear_registers)

FUNCTION(os_call_program)
EXPORT(xpfo_private_call_program)
	_CET_ENDBR
	push %rax
	.cfi_def_cfa_offset 16
	mov %rdi, %rax
	mov %rsi, %rdi
	mov %edx, %esi
	call *%rax
LABEL(os_program_return)
EXPORT(xpfo_private_program_return)
	pop %rcx
	.cfi_def_cfa_offset 8
	ret
END(os_call_program)

FUNCTION(os_call_on)
	_CET_ENDBR
	jmp SWITCHER
END(os_call_on)

	.type SWITCHER, %function
SWITCHER:
	.cfi_startproc
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp, -16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	.irp r, rbx, r12, r13, r14, r15
	push %\r
	.endr
	.cfi_offset %rbx, -24
	.cfi_offset %r12, -32
	.cfi_offset %r13, -40
	.cfi_offset %r14, -48
	.cfi_offset %r15, -56
	mov %rsp, (%rcx)
	mov %rdi, %rbx
	mov %rsi, %r12
	mov %rdx, %r13
	xor %r14d, %r14d
	xor %r15d, %r15d
	call os_clear_registers
	mov %rbx, %rsp
	mov %r13, %rdi
	call *%r12
	call os_clear_registers
	lea -40(%rbp), %rsp
	.irp r, r15, r14, r13, r12, rbx, rbp
	pop %\r
	.endr
	.cfi_def_cfa %rsp, 8
	ret
END(SWITCHER)

/* An unwinder looks up the byte before a return address, so that byte belongs here too. */
	.cfi_startproc
	.cfi_personality BY_POINTER, os_on_throw
	.cfi_undefined %rip
	nop
	.globl os_diversion
	.hidden os_diversion
os_diversion:
	and $-16, %rsp
	/* The function may have returned a long double. */
	emms
	call *os_on_diversion(%rip)
	ud2
	.cfi_endproc
#else
FUNCTION(os_clear_registers)
	hint #34 /* bti c */
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	movi v\n\().2d, #0
	.endr
	/* Only the low halves of these are the caller's. */
	.irp n, 8, 9, 10, 11, 12, 13, 14, 15
	fmov d\n, d\n
	.endr
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
	mov x\n, #0
	.endr
	ret
END(os_clear_registers)

FUNCTION(os_call_program)
EXPORT(xpfo_private_call_program)
	hint #34
	stp x29, x30, [sp, #-16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x29, sp
	mov x16, x0
	mov x0, x1
	mov w1, w2
	blr x16
LABEL(os_program_return)
EXPORT(xpfo_private_program_return)
	ldp x29, x30, [sp], #16
	.cfi_restore x29
	.cfi_restore x30
	.cfi_def_cfa_offset 0
	ret
END(os_call_program)

FUNCTION(os_call_on)
	hint #34
	b SWITCHER
END(os_call_on)

.macro save a, b, at
	stp \a, \b, [sp, #\at]
	.cfi_rel_offset \a, \at
	.cfi_rel_offset \b, \at + 8
.endm

.macro restore a, b, at
	ldp \a, \b, [sp, #\at]
.endm

.macro kept_registers do
	\do x19, x20, 16
	\do x21, x22, 32
	\do x23, x24, 48
	\do x25, x26, 64
	\do x27, x28, 80
	\do d8, d9, 96
	\do d10, d11, 112
	\do d12, d13, 128
	\do d14, d15, 144
.endm

	.type SWITCHER, %function
SWITCHER:
	.cfi_startproc
	sub sp, sp, #160
	.cfi_def_cfa_offset 160
	save x29, x30, 0
	kept_registers save
	mov x29, sp
	.cfi_def_cfa_register x29
	str x29, [x3]
	mov x19, x0
	mov x20, x1
	mov x21, x2
	.irp n, 22, 23, 24, 25, 26, 27, 28
	mov x\n, #0
	.endr
	.irp n, 8, 9, 10, 11, 12, 13, 14, 15
	movi d\n, #0
	.endr
	bl os_clear_registers
	mov sp, x19
	mov x0, x21
	blr x20
	bl os_clear_registers
	mov sp, x29
	.cfi_def_cfa_register sp
	kept_registers restore
	ldp x29, x30, [sp], #160
	.cfi_restore x29
	.cfi_restore x30
	.cfi_def_cfa_offset 0
	ret
END(SWITCHER)

/* An unwinder looks up the instruction before a return address, so that one belongs here too. */
	.cfi_startproc
	.cfi_personality BY_POINTER, os_on_throw
	.cfi_undefined x30
	nop
	.globl os_diversion
	.hidden os_diversion
os_diversion:
	adrp x0, os_on_diversion
	ldr x0, [x0, #:lo12:os_on_diversion]
	blr x0
	brk #0
	.cfi_endproc
#endif

	.section .note.GNU-stack, "", %progbits
