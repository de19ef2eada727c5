#include "worker-sdk/stack.h"

#include "abi/stack_lines.h"
#include "worker-sdk/guard.h"
#include "worker-sdk/module.h"
#include "worker-sdk/sdk.h"

#include <string.h>
#include <ucontext.h>
#include <unwind.h>

/* What the steps share. It is in no frame of theirs, so it outlasts one that is cut short. */
struct stack {
    const siginfo_t *info; /* these two, or the next */
    ucontext_t *context;
    uintptr_t return_address;

    bool has_begun; /* our own frames are past */
    bool is_rewound;
    mcontext_t registers; /* as they were, if it is */
    size_t frame_count, module_count;
    uintptr_t frames[STACK_FRAMES];
    const struct link_map *modules[STACK_MODULES];

    size_t len, whole_len; /* the second is of complete lines */
    char text[PIPE_BUF];   /* which a pipe takes whole */
};

static bool has_fault_address(const siginfo_t *info)
{
    /* SI_KERNEL comes with an address of 0, whichever it was. */
    return info && info->si_code > 0 && info->si_code != SI_KERNEL &&
           (info->si_signo == SIGSEGV || info->si_signo == SIGBUS || info->si_signo == SIGILL ||
            info->si_signo == SIGFPE);
}

/* If the thread is at `target`, puts it back in the call that took it there. */
static bool undo_call(mcontext_t *registers, uintptr_t target)
{
#if defined(__x86_64__)
    greg_t *all = registers->gregs;

    if ((uintptr_t)all[REG_RIP] != target)
        return false;
    all[REG_RIP] = *(const greg_t *)all[REG_RSP] - 1; /* NOLINT(performance-no-int-to-ptr) */
    all[REG_RSP] += (greg_t)sizeof(greg_t);
    return true;
#elif defined(__aarch64__)
    if (registers->pc != target)
        return false;
    registers->pc = registers->regs[30] - 1;
    return true;
#else
    (void)registers, (void)target;
    return false;
#endif
}

/* A call through a null or wild pointer lands where no table says how to unwind. */
static void rewind_wild_call(void *argument)
{
    struct stack *stack = argument;

    if (!has_fault_address(stack->info) || stack->info->si_signo != SIGSEGV)
        return;
    stack->registers = stack->context->uc_mcontext;
    stack->is_rewound = undo_call(&stack->context->uc_mcontext, (uintptr_t)stack->info->si_addr);
    if (stack->is_rewound)
        stack->frames[stack->frame_count++] = (uintptr_t)stack->info->si_addr;
}

/* A core file must show what happened. */
static void restore_registers(void *argument)
{
    struct stack *stack = argument;

    if (stack->is_rewound)
        stack->context->uc_mcontext = stack->registers;
}

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *frame, void *argument)
{
    struct stack *stack = argument;
    int was_interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(frame, &was_interrupted);

    stack->has_begun |= stack->info ? was_interrupted != 0 : address == stack->return_address;
    if (stack->has_begun && address != 0)
        stack->frames[stack->frame_count++] = address - !was_interrupted;
    return stack->frame_count < STACK_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Not backtrace(), which loads a library the first time. */
static void unwind(void *stack)
{
    _Unwind_Backtrace(note_frame, stack);
}

static void put_byte(struct stack *stack, char byte)
{
    if (stack->len < sizeof stack->text - sizeof STACK_END "\n") {
        stack->text[stack->len++] = byte;
        if (byte == '\n')
            stack->whole_len = stack->len;
    }
}

/* A path may hold anything, and must not end its line. */
static void put_text(struct stack *stack, const char *text)
{
    for (; *text; text++)
        put_byte(stack, (char)(*text == '\n' ? '?' : *text));
}

static void put_hex(struct stack *stack, uint64_t number, int least_digits)
{
    for (int digit = 15; digit >= 0; digit--)
        if (digit < least_digits || number >> 4 * digit != 0)
            put_byte(stack, "0123456789abcdef"[number >> 4 * digit & 15]);
}

static void put_module(struct stack *stack, const struct module *module)
{
    const uint8_t *id = NULL;
    size_t len = mesh_sdk_module_build_id(module, &id);

    put_text(stack, STACK_MODULE);
    if (len == 0 || len > STACK_BUILD_ID_BYTES)
        put_byte(stack, '-');
    else
        for (size_t i = 0; i < len; i++)
            put_hex(stack, id[i], 2);
    put_byte(stack, ' ');
    put_text(stack, mesh_sdk_module_path(module));
    put_byte(stack, '\n');
}

/* Describes it the first time. Returns 0 if there are too many. */
static size_t number_module(struct stack *stack, const struct module *module)
{
    for (size_t i = 0; i < stack->module_count; i++)
        if (stack->modules[i] == module->map)
            return i + 1;
    if (stack->module_count == STACK_MODULES)
        return 0;
    put_module(stack, module);
    stack->modules[stack->module_count++] = module->map;
    return stack->module_count;
}

static void put_frame(struct stack *stack, uintptr_t address)
{
    struct module module;
    size_t number = mesh_sdk_find_module(address, &module) ? number_module(stack, &module) : 0;

    put_text(stack, STACK_FRAME);
    put_hex(stack, number, 1);
    put_byte(stack, ' ');
    put_hex(stack, number > 0 ? address - module.map->l_addr : address, 1);
    put_byte(stack, '\n');
}

static void describe(void *argument)
{
    struct stack *stack = argument;

    put_text(stack, STACK_BEGIN);
    if (has_fault_address(stack->info)) {
        put_byte(stack, ' ');
        put_hex(stack, (uintptr_t)stack->info->si_addr, 1);
    }
    put_byte(stack, '\n');
    for (size_t i = 0; i < stack->frame_count; i++)
        put_frame(stack, stack->frames[i]);
}

static void send_lines(void *argument)
{
    struct stack *stack = argument;

    memcpy(stack->text + stack->whole_len, STACK_END "\n", sizeof STACK_END "\n");
    mesh_sdk_tell_host(stack->text);
}

static void tell_script(void *unused)
{
    (void)unused;
    if (!mesh_sdk.interpreter.tell_stack)
        return;
    mesh_sdk_tell_host(STACK_SCRIPT "\n");
    mesh_sdk.interpreter.tell_stack();
    mesh_sdk_tell_host("\n"); /* its last line may have been cut short */
}

static void tell_stack(const siginfo_t *info, ucontext_t *context, const void *return_address)
{
    static guarded_step *const steps[] = {
        rewind_wild_call, unwind, restore_registers, describe, tell_script, send_lines, NULL};
    struct stack stack = {
        .info = info, .context = context, .return_address = (uintptr_t)return_address};

    mesh_sdk_run_guarded(steps, &stack);
}

void mesh_sdk_tell_interrupted_stack(const siginfo_t *info, void *context)
{
    tell_stack(info, context, NULL);
}

void mesh_sdk_tell_stack_from(const void *return_address)
{
    tell_stack(NULL, NULL, return_address);
}
