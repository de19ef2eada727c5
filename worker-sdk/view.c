/* Checked access to views. */
#include "worker-sdk/sdk.h"

#include <mesh/abi/fault.h>
#include <string.h>

static bool check(mesh_view v, uint32_t off, size_t bytes, size_t alignment)
{
    if (off <= v.len && bytes <= v.len - off && ((uintptr_t)v.base + off) % alignment == 0)
        return true;
    if (v.kind == VIEW_RESPONSE && (off > v.len || bytes > v.len - off))
        mesh_sdk_tell_overrun(bytes < UINT64_MAX - off ? off + bytes : UINT64_MAX);
    mesh_sdk_fault(v.node,
                   v.kind == VIEW_SHARED ? MESH_FAULT_SHARED_BOUNDS : MESH_FAULT_VIEW_BOUNDS, off);
    return false;
}

static bool check_store(mesh_view v, uint32_t off, size_t bytes, size_t alignment)
{
    if (v.kind < VIEW_PEER)
        return check(v, off, bytes, alignment);
    mesh_sdk_fault(v.node, MESH_FAULT_PEER_VIEW, (uint32_t)v.kind - VIEW_PEER);
    return false;
}

static mesh_mailbox words(mesh_view v)
{
    return (mesh_mailbox){v.base};
}

uint32_t mesh_view_len(mesh_view v)
{
    return v.len;
}

uint8_t *mesh_view_ptr(mesh_view v)
{
    return v.base;
}

bool mesh_view_sub(mesh_view v, uint32_t off, uint32_t len, mesh_view *out)
{
    bool ok = check(v, off, len, 1);

    *out = v;
    out->len = ok ? len : 0;
    if (v.kind == VIEW_RESPONSE) /* its end is no longer the response's */
        out->kind = VIEW_OWN;
    if (ok && off > 0)
        out->base += off;
    return ok;
}

uint8_t mesh_view_u8(mesh_view v, uint32_t off)
{
    return check(v, off, 1, 1) ? mesh_mailbox_get8(words(v), off) : 0;
}

uint32_t mesh_view_u32(mesh_view v, uint32_t off)
{
    return check(v, off, 4, 4) ? mesh_mailbox_get(words(v), off) : 0;
}

uint64_t mesh_view_u64(mesh_view v, uint32_t off)
{
    return check(v, off, 8, 8) ? mesh_mailbox_get64(words(v), off) : 0;
}

float mesh_view_f32(mesh_view v, uint32_t off)
{
    uint32_t bits = mesh_view_u32(v, off);
    float x;

    memcpy(&x, &bits, sizeof x);
    return x;
}

void mesh_view_set_u8(mesh_view v, uint32_t off, uint8_t x)
{
    if (check_store(v, off, 1, 1))
        STORE_RELEASE(v.base + off, x);
}

void mesh_view_set_u32(mesh_view v, uint32_t off, uint32_t x)
{
    if (check_store(v, off, 4, 4))
        mesh_mailbox_publish(words(v), off, x);
}

void mesh_view_set_u64(mesh_view v, uint32_t off, uint64_t x)
{
    if (check_store(v, off, 8, 8))
        mesh_mailbox_publish64(words(v), off, x);
}

void mesh_view_set_f32(mesh_view v, uint32_t off, float x)
{
    uint32_t bits;

    memcpy(&bits, &x, sizeof bits);
    mesh_view_set_u32(v, off, bits);
}

uint32_t mesh_view_add_u32(mesh_view v, uint32_t off, uint32_t x)
{
    return check_store(v, off, 4, 4) ? mesh_mailbox_fetch_add(words(v), off, x) : 0;
}

static bool copy_out(mesh_view v, uint32_t off, void *out, size_t bytes, size_t alignment)
{
    bool ok = check(v, off, bytes, alignment);

    if (ok && bytes > 0)
        memmove(out, v.base + off, bytes);
    return ok;
}

static bool copy_in(mesh_view v, uint32_t off, const void *in, size_t bytes, size_t alignment)
{
    bool ok = check_store(v, off, bytes, alignment);

    if (ok && bytes > 0)
        memmove(v.base + off, in, bytes);
    return ok;
}

/* Saturates, so that a huge count fails the check and does not wrap past it. */
static size_t bytes_of_floats(size_t n)
{
    return n <= SIZE_MAX / sizeof(float) ? n * sizeof(float) : SIZE_MAX;
}

bool mesh_view_read(mesh_view v, uint32_t off, void *out, size_t n)
{
    return copy_out(v, off, out, n, 1);
}

bool mesh_view_write(mesh_view v, uint32_t off, const void *in, size_t n)
{
    return copy_in(v, off, in, n, 1);
}

bool mesh_view_read_f32s(mesh_view v, uint32_t off, float *out, size_t n)
{
    return copy_out(v, off, out, bytes_of_floats(n), sizeof(float));
}

bool mesh_view_write_f32s(mesh_view v, uint32_t off, const float *in, size_t n)
{
    return copy_in(v, off, in, bytes_of_floats(n), sizeof(float));
}
