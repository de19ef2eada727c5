/* Reads the keys that name parts of the view, one at a time. layout.c checks them together. */
#ifndef MANIFEST_REGIONS_H
#define MANIFEST_REGIONS_H

#include "manifest/value.h"

enum {
    INPUT_ALIGN = 16,
    INPUT_UNPLACED = 1, /* no offset that a manifest may give */
};

extern const uint32_t regions_field_bytes[MESH_FIELD_TYPES_LEN];

bool regions_read_arg(struct reading *reading, const struct toml_value *value);
bool regions_read_fields(struct reading *reading, const struct toml_value *value);
bool regions_read_input(struct reading *reading, const struct toml_value *value);
bool regions_read_request(struct reading *reading, const struct toml_value *value);
bool regions_read_inbox(struct reading *reading, const struct toml_value *value);
bool regions_read_job_base(struct reading *reading, const struct toml_value *value);
bool regions_read_job_out(struct reading *reading, const struct toml_value *value);
bool regions_read_job_payload(struct reading *reading, const struct toml_value *value);

/* layout.c: once every key is read, places an input queue with no offset, and checks all. */
bool layout_check(struct reading *reading);

#endif
