/* Thread i adds number i. Mode 0 adds it as it is, 1 scales it by `re`, and 2 takes numbers as the
 * parts of complex ones. Each product is rounded by itself, as on the CPU. */
#include "gpu/add.h"

/* clang-format off */
#define KERNEL(name, type, size, add, multiply)                                          \
    ".visible .entry " name "(.param .u64 dst, .param .u64 src, .param .u32 count,\n"    \
    ".param .u32 mode, .param ." type " re, .param ." type " im)\n"                      \
    "{\n"                                                                                \
    ".reg .pred %p<2>;\n"                                                                \
    ".reg .b32 %r<6>;\n"                                                                 \
    ".reg .b64 %a<4>;\n"                                                                 \
    ".reg ." type " %v<4>;\n"                                                            \
    "mov.u32 %r0, %ctaid.x;\n"                                                           \
    "mov.u32 %r1, %ntid.x;\n"                                                            \
    "mov.u32 %r2, %tid.x;\n"                                                             \
    "mad.lo.u32 %r0, %r0, %r1, %r2;\n"                                                   \
    "ld.param.u32 %r1, [count];\n"                                                       \
    "setp.ge.u32 %p0, %r0, %r1;\n"                                                       \
    "@%p0 bra DONE;\n"                                                                   \
    "ld.param.u64 %a0, [src];\n"                                                         \
    "mad.wide.u32 %a1, %r0, " size ", %a0;\n"                                            \
    "ld." type " %v0, [%a1];\n"                                                          \
    "ld.param.u32 %r3, [mode];\n"                                                        \
    "setp.eq.u32 %p0, %r3, 0;\n"                                                         \
    "@%p0 bra ADD;\n"                                                                    \
    "ld.param." type " %v1, [re];\n"                                                     \
    multiply " %v0, %v0, %v1;\n"                                                         \
    "setp.eq.u32 %p0, %r3, 1;\n"                                                         \
    "@%p0 bra ADD;\n"                                                                    \
    "xor.b32 %r4, %r0, 1;\n"                                                             \
    "mad.wide.u32 %a1, %r4, " size ", %a0;\n"                                            \
    "ld." type " %v2, [%a1];\n"                                                          \
    "ld.param." type " %v1, [im];\n"                                                     \
    "setp.ge.u32 %p1, %r4, %r0;\n"                                                       \
    "@%p1 neg." type " %v1, %v1;\n"                                                      \
    multiply " %v2, %v2, %v1;\n"                                                         \
    add " %v0, %v0, %v2;\n"                                                              \
    "ADD:\n"                                                                             \
    "ld.param.u64 %a2, [dst];\n"                                                         \
    "mad.wide.u32 %a3, %r0, " size ", %a2;\n"                                            \
    "ld." type " %v3, [%a3];\n"                                                          \
    add " %v3, %v3, %v0;\n"                                                              \
    "st." type " [%a3], %v3;\n"                                                          \
    "DONE:\n"                                                                            \
    "ret;\n"                                                                             \
    "}\n"

const char dw_add_ptx[] =
    ".version 6.0\n"
    ".target sm_60\n"
    ".address_size 64\n"
    KERNEL("add_int32", "s32", "4", "add.s32", "mul.lo.s32")
    KERNEL("add_int64", "s64", "8", "add.s64", "mul.lo.s64")
    KERNEL("add_float", "f32", "4", "add.rn.f32", "mul.rn.f32")
    KERNEL("add_double", "f64", "8", "add.rn.f64", "mul.rn.f64");
/* clang-format on */
