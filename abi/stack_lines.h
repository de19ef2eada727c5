/*
 * How a worker on our SDK tells meshvisord where a thread was. It writes these lines to its status
 * pipe, once in its life, and in one write so that no other line comes between them.
 *
 *     stack begin [ADDRESS]          the address that faulted, if there is one
 *     stack module BUILD_ID PATH     modules count from 1; the id is - if the file has none
 *     stack frame MODULE OFFSET      innermost first; module 0 is none, and then it is an address
 *     stack end
 *
 * Numbers and ids are in lower-case hexadecimal. An offset is an address of the module's ELF file.
 * In a caller's frame it is that of the call's last byte, since the next may be of another line.
 *
 * An interpreter may first write "stack script", and then its own traceback in lines of any form.
 *
 * Before all that it may write "overrun BYTES": the task wanted a response that long, or longer.
 *
 * To ask about a task that hangs, the host sets process_words.stack_wanted and sends STACK_SIGNAL.
 */
#ifndef ABI_STACK_LINES_H
#define ABI_STACK_LINES_H

#include <signal.h>

#define STACK_SCRIPT "stack script"
#define STACK_BEGIN  "stack begin"
#define STACK_MODULE "stack module "
#define STACK_FRAME  "stack frame "
#define STACK_END    "stack end"

#define STACK_OVERRUN "overrun "

/* Ends a line on the output pipe, to say that all before it was printed by tasks that have ended.
 */
#define OUTPUT_MARK "\0\x1e"

/* Ignored by default, so it harms no process that does not expect it. */
#define STACK_SIGNAL SIGURG

enum {
    STACK_FRAMES = 64,
    STACK_MODULES = 16,
    STACK_BUILD_ID_BYTES = 32,
};

#endif
