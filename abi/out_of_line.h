/* For a function that a quick call does not reach. Inlined, it would cost its caller registers. */
#ifndef ABI_OUT_OF_LINE_H
#define ABI_OUT_OF_LINE_H

#define OUT_OF_LINE __attribute__((noinline))

#endif
