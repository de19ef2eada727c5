#include "daemon/program/trial.h"

#include "daemon/program/program.h"

static void pardon(struct trial *trial, uint64_t hash)
{
    size_t kept = 0;

    for (size_t i = 0; i < trial->reject_count; i++)
        if (trial->rejects[i] != hash)
            trial->rejects[kept++] = trial->rejects[i];
    trial->reject_count = kept;
}

void trial_reject(struct trial *trial, uint64_t hash)
{
    pardon(trial, hash);
    if (trial->reject_count == TRIAL_REJECTS)
        pardon(trial, trial->rejects[0]);
    trial->rejects[trial->reject_count++] = hash;
}

bool trial_has_rejected(const struct trial *trial, const struct image *image)
{
    for (size_t i = 0; i < trial->reject_count; i++)
        if (trial->rejects[i] == image->hash)
            return true;
    return false;
}

static void acquit(struct program *program)
{
    struct image *image = program->pool->image;

    if (image->repute == IMAGE_HAS_ANSWERED)
        return;
    image_raise_repute(image, IMAGE_HAS_ANSWERED);
    pardon(&program->trial, image->hash);
    host_note_change(program->host);
}

void trial_look(struct program *program)
{
    struct trial *trial = &program->trial;
    const uint64_t *verdicts = program->outcomes.tally.verdicts;

    program_gather(program);
    trial->crashes += verdicts[MESHPB__STATUS__CRASHED] - trial->seen_crashed;
    if (verdicts[MESHPB__STATUS__OK] > trial->seen_ok) {
        trial->crashes = 0;
        if (program->installed == program->pool && !program->is_stand_in)
            acquit(program);
    }
    trial->seen_ok = verdicts[MESHPB__STATUS__OK];
    trial->seen_crashed = verdicts[MESHPB__STATUS__CRASHED];
}

void trial_begin(struct trial *trial)
{
    trial->crashes = 0;
}

static bool has_answered(const struct image *image)
{
    return image && image->repute == IMAGE_HAS_ANSWERED;
}

bool trial_is_on(const struct program *program)
{
    return !has_answered(program->installed->image) &&
           (has_answered(program->pool->image) || has_answered(program->upgrade.previous));
}

bool trial_concede(struct program *program)
{
    struct trial *trial = &program->trial;

    if (trial->crashes < TRIAL_CRASHES || !trial_is_on(program))
        return false;
    trial->crashes = 0;
    trial_reject(trial, program->installed->image->hash);
    return true;
}
