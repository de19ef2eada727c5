/* The layout helpers and tables. Expected offsets are spelt out: binaries depend on the numbers. */
#include "base/array.h"
#include "tests/unit/unit.h"

#include <mesh/abi/backend.h>
#include <mesh/abi/exchange.h>
#include <mesh/abi/ext.h>
#include <mesh/abi/header.h>
#include <mesh/abi/pipe.h>
#include <mesh/mailbox.h>

START_TEST(a_slots_regions_are_where_binaries_expect_them)
{
    uint32_t slot = (uint32_t)_i;

    ck_assert_uint_eq(mesh_prog_entry(slot), 0x1000 + 0x80 * slot);
    ck_assert_uint_eq(mesh_prog_ctl(slot), 0x2000 + 0x800 * slot);
    ck_assert_uint_eq(mesh_node_rec(slot, 0), 0x12000 + 0x400 * slot);
    ck_assert_uint_eq(mesh_node_rec(slot, 31), 0x123e0 + 0x400 * slot);
    ck_assert_uint_eq(mesh_trace_rec(slot, 0), 0x1a000 + 0x800 * slot);
    ck_assert_uint_eq(mesh_prog_ext(slot), 0x30000 + 0x400 * slot);
    ck_assert_uint_eq(mesh_pipe_entry(slot), 0x4a000 + 0x40 * slot);
}
END_TEST

START_TEST(the_trace_wraps_inside_its_slot)
{
    ck_assert_uint_eq(mesh_trace_rec(1, 127), 0x1aff0);
    ck_assert_uint_eq(mesh_trace_rec(1, 128), 0x1a800);
    ck_assert_uint_eq(mesh_trace_rec(31, UINT32_MAX), 0x29ff0);
}
END_TEST

START_TEST(each_rank_has_a_counter_and_slots)
{
    ck_assert_uint_eq(mesh_ex_counter(0), 0x2a000);
    ck_assert_uint_eq(mesh_ex_counter(7), 0x2a038);
    ck_assert_uint_eq(mesh_ex_slots(0), 0x2a100);
    ck_assert_uint_eq(mesh_ex_slots(7), 0x2a2c0);
}
END_TEST

START_TEST(the_backend_word_holds_a_kind_and_a_family)
{
    ck_assert_uint_eq(mesh_backend_word(MESH_BACKEND_WASM, 0), 2);
    ck_assert_uint_eq(mesh_backend_word(MESH_BACKEND_METAL, 0xabcdef), 0xabcdef01);
    ck_assert_uint_eq(mesh_backend_kind(0xabcdef81), 0x81);
    ck_assert_uint_eq(mesh_backend_family(0xabcdef81), 0xabcdef);
}
END_TEST

START_TEST(kinds_and_field_types_have_their_names)
{
    static const char *const backends[] = {"cuda", "metal", "wasm", "native"};
    static const char *const types[] = {"u32", "i32", "f32", "u64", "u8"};

    ck_assert_uint_eq(ARRAY_LEN(backends), MESH_BACKENDS_LEN);
    ck_assert_uint_eq(ARRAY_LEN(types), MESH_FIELD_TYPES_LEN);
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        ck_assert_str_eq(MESH_BACKENDS[i], backends[i]);
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        ck_assert_str_eq(MESH_FIELD_TYPES[i], types[i]);
}
END_TEST

static void assert_fields_fit(const mesh_field *fields, size_t count, size_t region_bytes)
{
    for (size_t i = 0; i < count; i++) {
        mesh_field a = fields[i];

        /* A table with too few rows is padded with empty ones. */
        ck_assert_msg(a.bytes > 0, "field %zu is empty", i);
        ck_assert_uint_eq(a.off % (a.bytes == 8 ? 8 : 4), 0);
        ck_assert_uint_le(a.off + a.bytes, region_bytes);
        for (size_t j = 0; j < i; j++) {
            mesh_field b = fields[j];

            ck_assert_msg(a.off + a.bytes <= b.off || b.off + b.bytes <= a.off,
                          "the fields at %#zx and %#zx overlap", b.off, a.off);
        }
    }
}

START_TEST(header_fields_neither_overlap_nor_leave_the_header)
{
    assert_fields_fit(MESH_HEADER_FIELDS, MESH_HEADER_FIELDS_LEN, MESH_H_BYTES);
}
END_TEST

START_TEST(extension_fields_neither_overlap_nor_leave_the_extension)
{
    assert_fields_fit(MESH_EXT_FIELDS, MESH_EXT_FIELDS_LEN, MESH_PX_BYTES);
}
END_TEST

START_TEST(mailbox_stores_are_little_endian_and_as_wide_as_their_names)
{
    uint64_t memory[4] = {UINT64_MAX, UINT64_MAX};
    mesh_mailbox box = {(uint8_t *)memory};
    uint8_t bytes[3];

    mesh_mailbox_set(box, 0, 0x04030201);
    mesh_mailbox_set8(box, 5, 0x66);
    mesh_mailbox_publish(box, 8, 7);
    mesh_mailbox_set64(box, 16, 0x100000002);
    mesh_mailbox_publish64(box, 24, 0x300000004);
    ck_assert_uint_eq(mesh_mailbox_get64(box, 0), 0xffff66ff04030201);
    ck_assert_uint_eq(mesh_mailbox_get64(box, 8), 0xffffffff00000007);
    ck_assert_uint_eq(mesh_mailbox_get(box, 20), 1);
    ck_assert_uint_eq(mesh_mailbox_get8(box, 28), 3);
    mesh_mailbox_read(box, 1, bytes, sizeof bytes);
    ck_assert_mem_eq(bytes, "\2\3\4", sizeof bytes);
}
END_TEST

START_TEST(mailbox_updates_return_what_they_saw)
{
    uint64_t memory[2] = {UINT32_MAX, UINT32_MAX};
    mesh_mailbox box = {(uint8_t *)memory};

    ck_assert_uint_eq(mesh_mailbox_fetch_add(box, 0, 2), UINT32_MAX);
    ck_assert_uint_eq(mesh_mailbox_fetch_add64(box, 8, 2), UINT32_MAX);
    ck_assert_uint_eq(memory[1], 0x100000001);
    ck_assert_uint_eq(mesh_mailbox_cas(box, 0, 5, 8), 1);
    ck_assert_uint_eq(mesh_mailbox_cas(box, 0, 1, 9), 1);
    ck_assert_uint_eq(memory[0], 9);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_slots_regions_are_where_binaries_expect_them, 0, MESH_PROG_SLOTS);
    tcase_add_test(tests, the_trace_wraps_inside_its_slot);
    tcase_add_test(tests, each_rank_has_a_counter_and_slots);
    tcase_add_test(tests, the_backend_word_holds_a_kind_and_a_family);
    tcase_add_test(tests, kinds_and_field_types_have_their_names);
    tcase_add_test(tests, header_fields_neither_overlap_nor_leave_the_header);
    tcase_add_test(tests, extension_fields_neither_overlap_nor_leave_the_extension);
    tcase_add_test(tests, mailbox_stores_are_little_endian_and_as_wide_as_their_names);
    tcase_add_test(tests, mailbox_updates_return_what_they_saw);
}
