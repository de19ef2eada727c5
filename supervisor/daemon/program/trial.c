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

void trial_look(struct program *program)
{
    struct trial *trial = &program->trial;
    struct image *image = program->pool->image;
    const uint64_t *verdicts = program->outcomes.tally.verdicts;

    program_gather(program);
    if (program->installed == program->pool && !program->is_stand_in) {
        trial->crashes += verdicts[MESHPB__STATUS__CRASHED] - trial->seen_crashed;
        if (verdicts[MESHPB__STATUS__OK] > trial->seen_ok && image->repute != IMAGE_HAS_ANSWERED) {
            image_raise_repute(image, IMAGE_HAS_ANSWERED);
            pardon(trial, image->hash);
            host_note_change(program->host);
        }
    }
    trial->seen_ok = verdicts[MESHPB__STATUS__OK];
    trial->seen_crashed = verdicts[MESHPB__STATUS__CRASHED];
}

void trial_begin(struct trial *trial)
{
    trial->crashes = 0;
    trial->is_lost = false;
}

bool trial_is_on(const struct program *program)
{
    const struct image *previous = program->upgrade.previous;

    return program->pool->image->repute != IMAGE_HAS_ANSWERED && previous &&
           previous->repute == IMAGE_HAS_ANSWERED;
}

bool trial_concede(struct program *program)
{
    struct trial *trial = &program->trial;

    if (trial->is_lost || trial->crashes < TRIAL_CRASHES || !trial_is_on(program))
        return false;
    trial->is_lost = true;
    trial_reject(trial, program->pool->image->hash);
    return true;
}
