/*
 * What a batch and the machines say to each other. meshvisor-nats(8) has it in full.
 *
 * JetStream shares the items out, and takes them from machines that are lost. But it delivers at
 * least once, and may lose its queue, so the batch has the last word: a machine claims each item
 * from it before running it, and the batch sends again whatever has gone missing. The claim keeps a
 * duplicate, or a dead batch's item, from running, and counts the machines that an item outlives.
 */
#ifndef REMOTE_BATCH_H
#define REMOTE_BATCH_H

#include "remote/headers.h"
#include "remote/settings.h"

enum {
    BATCH_PROGRESS_MS = 500, /* between signs of life from a machine that holds an item */
    BATCH_LOST_MS = 3000     /* without one, after which the item goes to another */
};

/* Of an item. */
#define BATCH_REPLY_TO "Mesh-Reply-To"
#define BATCH_JOB_ITEM "Mesh-Job-Item"
/* Of a verdict: how much of the body's end is a job's payload. */
#define BATCH_PAYLOAD_BYTES "Mesh-Payload-Bytes"

/* The bodies of a machine's notes, which have no verdict in their headers. */
#define BATCH_CLAIM    "claim"
#define BATCH_PROGRESS "progress"
/* The answers to a claim. */
#define BATCH_RUN  "run"
#define BATCH_WAIT "wait"
#define BATCH_DROP "drop"

struct batch_names {
    char stream[REMOTE_SUBJECT_SIZE];
    char subject[REMOTE_SUBJECT_SIZE]; /* an item's adds ".BATCH.ID" */
};

void batch_name(struct batch_names *names, const char *prefix, const char *program);

bool batch_says(const natsMsg *message, const char *word);

/* Whether a verdict is about the machine and not the item, which then goes back in the queue. */
bool batch_goes_back(const mesh_reply *reply);

/* Why a JetStream call on this thread has just failed. Returns false. */
bool batch_explain(natsStatus status, jsErrCode code, struct error *error);

#endif
