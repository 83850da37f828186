/* The thread-local variables that fast paths read.
 *
 * The initial-exec model would be the fastest, but then dlopen() fails once glibc's spare static
 * TLS is used up. With a TLS descriptor, the loader takes static TLS if there is some, and
 * otherwise does without. Other CPUs' compilers use descriptors by themselves. On x86-64 they are
 * written out here, to spare the call in the static case, and because before glibc 2.40 that call
 * may change vector registers, which compilers do not expect. */
#ifndef DW_UTIL_TLS_H
#define DW_UTIL_TLS_H

#include "util/compiler.h"

#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 14)
#define DW_OWN_TLS_DESCRIPTOR
#endif

struct dw_tls {
    struct dw_thread *self;
    uint16_t index;
};

/* Reach it only through dw_tls(). */
extern DW_THREAD_LOCAL struct dw_tls dw_tls_block __attribute__((visibility("hidden")));

#ifdef DW_OWN_TLS_DESCRIPTOR

/* From the thread pointer, if that is the same in all threads; otherwise 0. Set at load. */
extern intptr_t dw_tls_offset __attribute__((visibility("hidden")));

/* The same for the index. Otherwise it is that of the thread pointer's own top two bytes: the ABI
 * keeps that pointer at offset 0, and addresses have at most 56 bits, so they read below 256. */
extern intptr_t dw_tls_index_offset __attribute__((visibility("hidden")));

#define DW_XMM(a, b, c, d) "xmm" #a, "xmm" #b, "xmm" #c, "xmm" #d

DW_INLINE struct dw_tls *dw_tls(void)
{
    intptr_t offset = dw_tls_offset;

    /* The call steps over the red zone, and aligns the stack. It keeps the general registers. */
    if (dw_unlikely(!offset))
        __asm__ volatile("mov %%rsp, %%rax\n\t"
                         "add $-128, %%rsp\n\t"
                         "and $-16, %%rsp\n\t"
                         "push %%rax\n\t"
                         "push %%rax\n\t"
                         "lea dw_tls_block@tlsdesc(%%rip), %%rax\n\t"
                         "call *dw_tls_block@tlscall(%%rax)\n\t"
                         "pop %%rsp"
                         : "=a"(offset)
                         :
                         : "cc",
#ifdef __AVX512F__
                           DW_XMM(16, 17, 18, 19), DW_XMM(20, 21, 22, 23), DW_XMM(24, 25, 26, 27),
                           DW_XMM(28, 29, 30, 31), "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#endif
                           DW_XMM(0, 1, 2, 3), DW_XMM(4, 5, 6, 7), DW_XMM(8, 9, 10, 11),
                           DW_XMM(12, 13, 14, 15));
    return (struct dw_tls *)(void *)((char *)__builtin_thread_pointer() + offset);
}

#else

DW_INLINE struct dw_tls *dw_tls(void)
{
    return &dw_tls_block;
}

#endif

#endif
