/* The save and restore commands. The file is meshadm's business, with its user's permissions. */
#include "base/array.h"
#include "daemon/control/commands.h"
#include "daemon/program/checkpoint.h"

#include <stdlib.h>

/* A program does its exclusive work before it is unloaded, so this never outlives it. */
struct saving {
    struct exclusive_work work;
    struct request *request;
    struct program *program;
    Meshpb__Checkpoint *checkpoint; /* to restore, or NULL to take one */
};

static void free_saving(struct saving *saving)
{
    record_free(saving->checkpoint);
    free(saving);
}

static bool abandon(struct request *request)
{
    struct saving *saving = request->work;

    exclusive_withdraw(saving->program, &saving->work);
    free_saving(saving);
    return false;
}

static void save(struct request *request, const struct program *program)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct buffer packed;
    struct error error;

    if (checkpoint_pack(program, slot_view(program->slot).base, NULL, &packed, &error))
        request_reply(request, &reply, packed.data, packed.len);
    else
        request_fail(request, MESHPB__STATUS__FAILED, "cannot save it: %s", error.text);
    buffer_free(&packed);
}

static bool fits(struct request *request, const struct program *program,
                 const Meshpb__Checkpoint *checkpoint)
{
    struct error error = {"that is not a checkpoint"};

    if (checkpoint && checkpoint_fits(program, checkpoint, &error))
        return true;
    request_fail(request, MESHPB__STATUS__FAILED, "%s; the view stays as it was", error.text);
    return false;
}

static void on_access(struct exclusive_work *work, struct program *program)
{
    struct saving *saving = CONTAINER_OF(work, struct saving, work);

    if (!saving->checkpoint) {
        save(saving->request, program);
    } else if (fits(saving->request, program, saving->checkpoint)) { /* it may have been upgraded */
        checkpoint_apply(program, saving->checkpoint);
        log_note(program->log, "its view is restored from a checkpoint");
        request_done(saving->request);
    }
    free_saving(saving);
}

static void await_access(struct request *request, struct program *program,
                         Meshpb__Checkpoint *checkpoint)
{
    struct saving *saving = malloc(sizeof *saving);

    if (!saving) {
        record_free(checkpoint);
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    *saving = (struct saving){{.run = on_access}, request, program, checkpoint};
    request_set_work(request, saving, abandon);
    exclusive_add(program, &saving->work);
}

void command_save(struct request *request, const struct arguments *arguments)
{
    await_access(request, arguments->program, NULL);
}

void command_restore(struct request *request, const struct arguments *arguments)
{
    Meshpb__Checkpoint *checkpoint =
        meshpb__checkpoint__unpack(NULL, arguments->payload_len, arguments->payload);

    if (fits(request, arguments->program, checkpoint))
        await_access(request, arguments->program, checkpoint);
    else
        record_free(checkpoint);
}
