#include "daemon/mailbox/row.h"

#include <mesh/abi/backend.h>
#include <mesh/abi/node.h>
#include <string.h>

/* The rest of the field is zero already. */
static void put_name(uint32_t *words, const char *name)
{
    memcpy(words, name, strlen(name) + 1);
}

static void fill_ext(uint32_t *ext, const struct manifest *manifest)
{
    for (size_t i = 0; i < MESH_COUNTERS; i++)
        put_name(&ext[WORD(MESH_PX_COUNTER_NAMES + MESH_NAME_BYTES * i)], manifest->counters[i]);
    for (size_t i = 0; i < manifest->field_count; i++) {
        uint32_t *record = &ext[WORD(MESH_PX_FIELDS + MESH_FIELD_BYTES * i)];

        put_name(&record[WORD(MESH_FD_NAME)], manifest->fields[i].name);
        record[WORD(MESH_FD_TYPE)] = manifest->fields[i].type;
        record[WORD(MESH_FD_OFF)] = manifest->fields[i].off;
    }
}

/* FNV-1a, 32 bits. */
static uint32_t type_word(const char *name)
{
    uint32_t hash = 0x811c9dc5;

    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x01000193;
    return hash;
}

static void fill_pipe(uint32_t *pipe, const struct manifest_inbox *inbox)
{
    if (inbox->capacity == 0)
        return;
    pipe[WORD(MESH_PP_IN_OFF)] = inbox->region.off;
    pipe[WORD(MESH_PP_IN_CAP)] = inbox->capacity;
    pipe[WORD(MESH_PP_IN_REC)] = inbox->record_bytes;
    pipe[WORD(MESH_PP_IN_TYPE)] = type_word(inbox->type);
    put_name(&pipe[WORD(MESH_PP_TYPE_NAME)], inbox->type);
}

void row_fill(struct table_row *row, const struct manifest *manifest,
              const struct slot_image *image)
{
    uint32_t gen = row->entry[WORD(MESH_PT_GEN)];
    uint32_t flags =
        (manifest->batch ? MESH_FL_BATCH : 0) | (manifest->autostart ? MESH_FL_AUTOSTART : 0);

    *row = (struct table_row){
        .entry[WORD(MESH_PT_STATE)] = MESH_ST_LOADED,
        .entry[WORD(MESH_PT_GEN)] = gen,
        .entry[WORD(MESH_PT_VIEW_BYTES)] = manifest->view_bytes,
        .entry[WORD(MESH_PT_SNAP_BYTES)] = manifest->snap_bytes,
        .entry[WORD(MESH_PT_WARPS)] = manifest->warps,
        .entry[WORD(MESH_PT_POLICY)] = manifest->policy,
        .entry[WORD(MESH_PT_HZ)] = manifest->hz,
        .entry[WORD(MESH_PT_FANOUT)] = manifest->fanout,
        .entry[WORD(MESH_PT_PEER)] = manifest->peer,
        .entry[WORD(MESH_PT_INPUT_OFF)] = manifest->input.off,
        .entry[WORD(MESH_PT_INPUT_LEN)] = manifest->input.len,
        .entry[WORD(MESH_PT_REQ_OFF)] = manifest->request.off,
        .entry[WORD(MESH_PT_REQ_MAX)] = manifest->request.len,
        .entry[WORD(MESH_PT_RESP_OFF)] = manifest->response.off,
        .entry[WORD(MESH_PT_RESP_MAX)] = manifest->response.len,
        .entry[WORD(MESH_PT_PTX_HASH)] = (uint32_t)image->identity,
        .entry[WORD(MESH_PT_PTX_HASH) + 1] = (uint32_t)(image->identity >> 32),
        .entry[WORD(MESH_PT_CODE_BYTES)] = image->code_bytes,
        .entry[WORD(MESH_PT_VIEW_ABI)] = manifest->view_abi,
        .entry[WORD(MESH_PT_FLAGS)] = flags,
        .entry[WORD(MESH_PT_ARG_MODE)] = manifest->arg_mode,
        .entry[WORD(MESH_PT_ARG_OFF)] = manifest->arg_off,
        .entry[WORD(MESH_PT_RT_ABI)] = MESH_RT_ABI,
        .entry[WORD(MESH_PT_LOADS)] = 1,

        .ext[WORD(MESH_PX_FIELD_COUNT)] = manifest->field_count,
        .ext[WORD(MESH_PX_PLACE_CAP)] = manifest->place,
        .ext[WORD(MESH_PX_PER_SM)] = 1,
        .ext[WORD(MESH_PX_PARAM)] = manifest->param,
        .ext[WORD(MESH_PX_EXEC)] = MESH_BACKEND_NATIVE,
        .ext[WORD(MESH_PX_SHARED)] = manifest->shared_bytes,
        .ext[WORD(MESH_PX_SCRATCH_BYTES)] = manifest->scratch_bytes,
    };
    put_name(&row->entry[WORD(MESH_PT_NAME)], manifest->name);
    row_set_nodes(row, image->nodes);
    fill_ext(row->ext, manifest);
    fill_pipe(row->pipe, &manifest->inbox);
}

void row_set_nodes(struct table_row *row, uint32_t nodes)
{
    row->entry[WORD(MESH_PT_NODES)] = nodes < MESH_PROG_MAX_NODES ? nodes : MESH_PROG_MAX_NODES;
}
