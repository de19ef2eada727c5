#include "base/array.h"
#include "manifest/manifest.h"
#include "tests/unit/unit.h"

#include <mesh/abi/program_table.h>

#include <stdio.h>
#include <string.h>
#include <time.h>

#define NATIVE "backends = [\"native\"]\n"
#define VIEW   "view_bytes = 0x1000\n"
#define JOB    "policy = 'job'\n"

static struct manifest m;
static struct error error;

static bool parse_bytes(const char *text, size_t len)
{
    manifest_free(&m);
    return manifest_parse(&m, text, len, "p.toml", "hello", &error);
}

static bool parse(const char *text)
{
    return parse_bytes(text, strlen(text));
}

/* The given keys start on line 2. */
static bool parse_native(const char *keys)
{
    char text[2048];

    snprintf(text, sizeof text, NATIVE "%s", keys);
    return parse(text);
}

static void must_parse(const char *keys)
{
    ck_assert_msg(parse_native(keys), "%s", error.text);
}

static void assert_says(const char *part)
{
    ck_assert_msg(strstr(error.text, part), "<%s> lacks <%s>", error.text, part);
}

static void assert_region(struct manifest_region region, uint32_t off, uint32_t len)
{
    ck_assert_uint_eq(region.off, off);
    ck_assert_uint_eq(region.len, len);
}

START_TEST(one_line_is_a_manifest_with_defaults)
{
    must_parse("");
    ck_assert_str_eq(m.name, "hello");
    ck_assert(m.native && m.batch && m.restart && m.crash_data);
    ck_assert(!m.autostart && !m.reset_on_crash && !m.reads_all && !m.process_isolation);
    ck_assert(m.view_bytes == 0 && m.view_abi == 1 && m.nodes == 1 && m.warps == 1);
    ck_assert(m.policy == MESH_POLICY_ON_DEMAND && m.fanout == 1 && m.arg_mode == MESH_ARG_INDEX);
    ck_assert(m.backoff_ms == 100 && m.backoff_max_ms == 30000 && m.max_failures == 0);
    ck_assert(m.ready_ms == 60000 && m.stop_ms == 5000 && m.inert_keys.count == 0);
    ck_assert(m.task_ms == 0 && m.cancel_ms == 5000);
    ck_assert(manifest_supported(&m, "p.toml", &error));
}
END_TEST

START_TEST(keys_of_the_view_reach_their_fields)
{
    must_parse("name = 'life'\nabi = 6\nview_bytes = 0x8000\nview_abi = 3\nsnap_bytes = 0x8000\n"
               "arg = 'view_u32:0x10'\ncounters = ['a', '', 'c d']\nreads = ['x', 'y-2']\n"
               "fields = ['gen:u64:8', 'b_1:u8:0x7fff']\ninput = '0x100:64'\n"
               "request = '0x200:100, 0x400:0x1_00'\nshared_bytes = 32\nscratch_bytes = 7\n"
               "inbox = '0x1000:8:12'\ninbox_type = 'msg'\nfeeds = ['z:t_1', 'a-b:t2']\n" JOB
               "job_base = 0x18\njob_out = '0x2000:8'\njob_payload = '0x3000:16'\n");
    ck_assert_str_eq(m.name, "life");
    ck_assert(m.view_bytes == 0x8000 && m.view_abi == 3 && m.snap_bytes == 0x8000);
    ck_assert(m.arg_mode == MESH_ARG_VIEW_U32 && m.arg_off == 0x10);
    ck_assert_str_eq(m.counters[1], "");
    ck_assert_str_eq(m.counters[2], "c d");
    ck_assert(m.reads.count == 2 && strcmp(m.reads.items[1], "y-2") == 0);
    ck_assert(m.field_count == 2 && m.fields[0].type == MESH_FT_U64 && m.fields[1].off == 0x7fff);
    ck_assert_str_eq(m.fields[1].name, "b_1");
    assert_region(m.input, 0x100, 64);
    assert_region(m.request, 0x200, 100);
    assert_region(m.response, 0x400, 0x100);
    ck_assert(m.shared_bytes == 32 && m.scratch_bytes == 7);
    assert_region(m.inbox.region, 0x1000, 2 * 256); /* 128 + 4 * 8 + 4 * 12, rounded up */
    ck_assert(m.inbox.capacity == 8 && m.inbox.record_bytes == 12 && m.feed_count == 2);
    ck_assert_str_eq(m.inbox.type, "msg");
    ck_assert_str_eq(m.feeds[0].consumer, "a-b");
    ck_assert_str_eq(m.feeds[0].type, "t2");
    assert_region(m.job_base, 0x18, 8);
    assert_region(m.job_out.region, 0x2000, 64 * 8);
    assert_region(m.job_payload.region, 0x3000, 64 * 16);
}
END_TEST

START_TEST(keys_of_the_lifecycle_reach_their_fields)
{
    must_parse("nodes = 'fit'\npolicy = 'periodic'\nhz = 60\nfanout = 32\nin_flight = 'free'\n"
               "param = 0xffffffff\nautostart = true\nreads = ['*']\nargs = ['-v', '', 'a b']\n"
               "env = ['A=b=c', 'MESH_PROGRAMS=']\nrestart = 'never'\nmax_failures = 2\n"
               "backoff_ms = 3\nbackoff_max_ms = 4\nready_ms = 5\nstop_ms = 6\ntask_ms = 7\n"
               "on_crash = 'reset'\nisolation = 'process'\nstandby = true\nretries = 8\n"
               "max_tasks = 9\nrequest_bytes = 10\npersist = true\ncrash_data = false\n"
               "cpu = 0.29\nmem_mb = 11\nnice = 19\nbackground = true\ncancel_ms = 12\n");
    ck_assert(m.nodes == MANIFEST_NODES_FIT && m.policy == MESH_POLICY_PERIODIC && m.hz == 60);
    ck_assert(m.fanout == 32 && !m.batch && m.param == UINT32_MAX && m.autostart);
    ck_assert(m.reads_all && m.reads.count == 0 && m.args.count == 3 && m.env.count == 2);
    ck_assert_str_eq(m.args.items[2], "a b");
    ck_assert_str_eq(m.env.items[0], "A=b=c");
    ck_assert(!m.restart && m.max_failures == 2 && m.backoff_ms == 3 && m.backoff_max_ms == 4);
    ck_assert(m.ready_ms == 5 && m.stop_ms == 6 && m.task_ms == 7 && m.reset_on_crash);
    ck_assert(m.process_isolation && m.standby && m.retries == 8 && m.max_tasks == 9);
    ck_assert(m.request_bytes == 10 && m.response_bytes == 10 && m.persist && !m.crash_data);
    ck_assert(m.cpu_millis == 290 && m.mem_mb == 11 && m.nice == 19 && m.background);
    ck_assert_uint_eq(m.cancel_ms, 12);
    must_parse("cancel_ms = 0");
    ck_assert_uint_eq(m.cancel_ms, 0);
}
END_TEST

START_TEST(keys_of_the_sandbox_reach_their_fields)
{
    must_parse("");
    ck_assert(!m.sandbox && !m.network && m.read_paths.count == 0 && m.write_paths.count == 0);
    must_parse("sandbox = true\nnetwork = true\nread_paths = ['/a', 'b c']\nwrite_paths = ['.']");
    ck_assert(m.sandbox && m.network && m.read_paths.count == 2 && m.write_paths.count == 1);
    ck_assert_str_eq(m.read_paths.items[1], "b c");
    ck_assert_str_eq(m.write_paths.items[0], ".");
    ck_assert(!m.preload && !manifest_isolates_calls(&m));
    must_parse(
        "sandbox = false\nnetwork = true\nread_paths = ['/a']\nreads = ['x']\nmax_tasks = 1");
    ck_assert(!m.sandbox && !m.preload && !manifest_isolates_calls(&m));
    must_parse("sandbox = true\nmax_tasks = 1");
    ck_assert(m.preload && m.process_isolation && manifest_isolates_calls(&m));
}
END_TEST

static const struct {
    const char *keys;
    bool process_isolation;
} isolations[] = {
    {"request_bytes = 1", true},
    {"response_bytes = 1", true},
    {"request_bytes = 1\nfeeds = []", true},
    {"request_bytes = 1\nisolation = 'thread'", false},
    {"request_bytes = 1\nfeeds = ['a:b']", false},
    {VIEW "response_bytes = 1\ninbox = '0:4:8'\ninbox_type = 'b'", false},
    {VIEW "request = '0:8,8:8'", false},
    {"nodes = 2", false},
};

START_TEST(a_program_with_payloads_and_no_pipes_gets_processes_by_default)
{
    must_parse(isolations[_i].keys);
    ck_assert_int_eq(m.process_isolation, isolations[_i].process_isolation);
}
END_TEST

START_TEST(an_input_queue_without_an_offset_ends_the_view)
{
    must_parse("input = 256\nview_bytes = 0x1008");
    assert_region(m.input, 0xef0, 256);
    must_parse("input = '0x100'\nview_bytes = 272");
    assert_region(m.input, 0, 256);
    must_parse("input = 0");
    assert_region(m.input, 0, 0);
}
END_TEST

START_TEST(a_default_backoff_gives_way_to_a_stated_one)
{
    must_parse("backoff_ms = 60000");
    ck_assert_uint_eq(m.backoff_max_ms, 60000);
    must_parse("backoff_max_ms = 20");
    ck_assert_uint_eq(m.backoff_ms, 20);
}
END_TEST

START_TEST(keys_without_effect_take_any_value_and_are_listed)
{
    must_parse("sms = 'all'\nprefer = [{os = 1}, 2.5]\nwarps = 4\nplace = 'split'\nnodes = 2");
    ck_assert_uint_eq(m.inert_keys.count, 4);
    ck_assert_str_eq(m.inert_keys.items[1], "prefer");
    ck_assert_str_eq(m.inert_keys.items[3], "place");
    ck_assert(m.warps == 4 && m.place == MESH_PLACE_CAP_SPLIT);
    ck_assert(manifest_supported(&m, "p.toml", &error));
}
END_TEST

static const char *const at_the_edge[] = {
    "view_bytes = 0x700000\nscratch_bytes = 0x40000000\nshared_bytes = 0x37e00",
    "name = 'a23456789012345'\nnodes = 256\ncpu = 1024\nstop_ms = 0",
    "cpu = 0.01\npeer = 'lockstep'",
    VIEW "request = '0:0x800,0x800:0x800'",
    VIEW "request = '0:64,64:64'\ninput = '0:64'\nfields = ['a:u32:0', 'b:u64:0']",
    VIEW "arg = 'view_u32:0xffc'\ninbox = '0xe80:4:4'",
    VIEW JOB "job_base = '0xff8'\njob_out = '0:4'\njob_payload = '256:4'",
};

START_TEST(values_at_their_limits_are_accepted)
{
    must_parse(at_the_edge[_i]);
}
END_TEST

static const char *const spellings[] = {
    NATIVE "view_bytes = 1000\nargs = [\"a#b\", \"c\"]\n",
    "\xef\xbb\xbf" NATIVE "view_bytes = 1_000\r\nargs = ['a#b', 'c'] # why\r\n",
    "\t'backends'\t=\t['native']\n\"view_bytes\"=0x3e8\nargs=[\n\"a\\u0023b\", # one\n'''c''',\n]",
};

START_TEST(spellings_of_one_manifest_read_the_same)
{
    ck_assert_msg(parse(spellings[_i]), "%s", error.text);
    ck_assert(m.native && m.view_bytes == 1000 && m.args.count == 2);
    ck_assert_str_eq(m.args.items[0], "a#b");
    ck_assert_str_eq(m.args.items[1], "c");
}
END_TEST

static const struct {
    const char *keys, *cause, *fix;
} mistakes[] = {
    /* The sandbox. */
    {"sandbox = 'yes'", ":2: sandbox cannot be 'yes'", "write true or false"},
    {"read_paths = ['/a']", ":2: read_paths confines nothing", "add sandbox = true"},
    {"write_paths = ['/a']", ":2: write_paths confines nothing", "add sandbox = true"},
    {"network = false", ":2: network confines nothing", "add sandbox = true"},
    {"sandbox = true\nread_paths = '/a'", ":3: read_paths", "list"},
    {"sandbox = true\nread_paths = ['']", ":3: \"\" is no path", "in full"},
    {"sandbox = true\nread_paths = ['~/a']", ":3: \"~/a\" is no path", "in full"},
    {"sandbox = true\nwrite_paths = ['$HOME']", ":3: \"$HOME\" is no path", "in full"},
    {"sandbox = true\nreads = ['x']", ":3: a sandboxed program can reach no", "remove reads"},
    {"sandbox = true\nfeeds = ['x:t']", ":3: a sandboxed program can reach no", "remove feeds"},
    {"sandbox = true\ninbox = '0:8:12'\ninbox_type = 't'\n" VIEW, ":3: a sandboxed",
     "remove inbox"},
    {"sandbox = true\npeer = 'none'", ":3: a sandboxed program can reach no", "remove peer"},
    {"sandbox = true\nmax_tasks = 1\nrequest = '0:8,8:8'\n" VIEW, ":4: sandbox with",
     "write request_bytes"},
    {"sandbox = true\nmax_tasks = 1\npreload = false", ":4: sandbox with", "remove preload"},
    {"sandbox = true\nmax_tasks = 1\nisolation = 'thread'", ":4: sandbox with", "remove isolation"},

    /* Syntax. */
    {"restrat = 'never'", "p.toml:2: unknown key \"restrat\"", "; did you mean \"restart\"?"},
    {"View-Bytes = 1", ":2: unknown key", "\"view_bytes\"?"},
    {"colour = 1", ":2: unknown key \"colour\"", "program.toml(5)"},
    {"nodes = 1\n\n'nodes' = 2", ":4: repeated key \"nodes\", on line 2 and line 4", "remove"},
    {"task_ms = 5s", ":2: 5s has a unit", "task_ms = 5000"},
    {"view_bytes = 4 KiB # room", ":2: 4 KiB has a unit", "view_bytes = 4096"},
    {"task_ms = 1.5s", ":2: 1.5s is not a number", "without a unit"},
    {"task_ms = '5s'", ":2: task_ms must be a whole number", "without quotes or a unit"},
    {"nodes = \"4\"", ":2: nodes must be a number", "remove the quotes: nodes = 4"},
    {"autostart = 'true'", ":2: autostart must be true or false", "remove the quotes"},
    {"autostart = True", ":2: True is not", "write true"},
    {"policy = periodic", ":2: a string needs quotes", "\"periodic\""},
    {"input = 0x100:64", ":2: a string needs quotes", "\"0x100:64\""},
    {"args = [\n'a',\n--fast]", ":4: a string needs quotes", "\"--fast\""},
    {"nodes: 4", ":2: a key is followed by \"=\"", "nodes = 4"},
    {"nodes =", ":2: expected a value", "add one"},
    {"nodes = 04", ":2: 04 has a leading zero", "remove"},
    {"view_bytes = 4,096", ":2: expected the line to end", "4096"},
    {"nodes = 1 hz = 2", ":2: expected the line to end", "its own line"},
    {"```toml", ":2: backticks are Markdown", "remove"},
    {"// why", ":2: expected a key", "starts with #"},
    {"name = \xe2\x80\x9cx\xe2\x80\x9d", ":2: curly quotes", "straight"},
    {"name = \"x\xe2\x80\x9d", ":2: curly quotes", "straight"},
    {"nodes\xc2\xa0= 1", ":2: a no-break space", "plain space"},
    {"nodes = 1\xc2\xa0", ":2: a no-break space", "plain space"},
    {"[program]", ":2: [program] is a table header", "remove this line"},
    {"env.HOME = 'x'", ":2: env.HOME is a dotted key", "plain key"},
    {"# caf\xe9", ":2: byte 0xe9 is not valid UTF-8", "save the file as UTF-8"},
    {"nodes = 1\rhz = 2", ":2: a carriage return", "LF"},
    {"args = [\"a\\u0000b\"]", ":2: args holds a NUL", "remove"},
    {"policy = \"job\\u0000\"", ":2: policy holds a NUL", "remove"},
    {"args = [\"C:\\dir\"]", ":2: unknown escape \\d", "single quotes"},
    {"args = ['a',\nnodes = 1", ":2: the list is never closed", "]"},
    {"args = ['a' 'b']", ":2: expected \",\"", "comma"},
    {"name = '''x\n\n", ":2: the string is never closed", "'''"},
    {"param = 0x8000000000000000", ":2: 0x8000000000000000 does not fit", "smaller"},
    /* One key. */
    {"name = 'Hello'", ":2: \"Hello\" cannot be a program's name", "a-z"},
    {"name = 'a234567890123456'", "cannot be a program's name", "1 to 15"},
    {"abi = 5", ":2: abi = 5", "abi = 6"},
    {"nodes = 0", "out of range", "1 to 256"},
    {"nodes = 257", "out of range", "1 to 256"},
    {"nodes = 'all'", "nodes cannot be 'all'", "\"fit\""},
    {"param = -1", "out of range", "0 to 4294967295"},
    {"view_bytes = 0x700001", "out of range", "7340032"},
    {"fanout = 33", "out of range", "1 to 32"},
    {"warps = 0", "out of range", "1 to 32"},
    {"backoff_ms = 0", "out of range", "use 1 to"},
    {"policy = 'on-demand'", "unknown policy", "did you mean \"on_demand\"?"},
    {"restart = true", "unknown restart", "\"never\" or \"always\""},
    {"shared_bytes = 17", "multiple of 16", "32"},
    {"cpu = nan", "cpu cannot be nan", "0.01 to 1024"},
    {"cpu = 0.009", "cpu cannot be", "0.01 to 1024"},
    {"args = '-v'", "args must be a list", "args = ['-v']"},
    {"args = [8080]", "args needs a string", "quotes"},
    {"env = ['A=1',\n'B']", ":3: \"B\" in env", "NAME=value"},
    {"env = {A = '1'}", "not a table", "NAME=value"},
    {"env = ['MESHVISOR_NODE=1']", "env cannot set MESHVISOR_NODE", "remove"},
    {"counters = ['a', 'b', 'c', 'd', 'e']", "counters has 5 items", "at most 4"},
    {"counters = ['a234567890123456']", "too long", "15 bytes"},
    {"reads = ['a', '*']", "reads mixes", "[\"*\"]"},
    {"feeds = ['a:x', 'b:x', 'a:y']", "feeds names \"a\" twice", "once"},
    {"feeds = ['a']", "has no type", "consumer:type"},
    {"inbox_type = 'a-b'", "cannot be a type's name", "_"},
    {"fields = ['a:u32']", "malformed", "name:type:OFF"},
    {"fields = ['A:u32:0']", "bad name", "1 to 19"},
    {"fields = ['a:double:0']", "unknown type", "\"u64\" or \"u8\""},
    {"fields = ['a:u64:4']", "not a multiple of 8", "0x8"},
    {"arg = 'view_u32:2'", "not a multiple of 4", "0x4"},
    {"arg = 'view:0'", "arg cannot be", "view_u32:OFF"},
    {"input = '8:64'", "not a multiple of 16", "0x10"},
    {"input = 100", "100 bytes", "power of two"},
    {"input = 0x100000000", "input cannot be", "32 bits"},
    {"request = '0:64'", "request cannot be", "OFF:MAX,OFF:MAX"},
    {"request = '0:4,0x100000004:4'", "request cannot be", "32 bits"},
    {"request = '0:4,6:4'", "not a multiple of 4", "0x8"},
    {"inbox = '0x40:4:4'", "not a multiple of 128", "0x80"},
    {"inbox = '0:2:4'", "2 records", "4 to 65536"},
    {"inbox = '0:4:6'", "6 bytes", "4 to 4096"},
    {JOB "job_base = 4", "not a multiple of 8", "0x8"},
    {JOB "job_out = '0:260'", "260 bytes", "4 to 256"},
    /* Several keys. */
    {"policy = 'periodic'", ":2: policy \"periodic\" needs", "add hz"},
    {"nodes = 1\nhz = 5", ":3: hz is for", "\"periodic\""},
    {VIEW "job_base = 0", ":3: job_base is for", "\"job\""},
    {"backoff_ms = 9\nbackoff_max_ms = 8", ":3: backoff_max_ms is below", "at least 9"},
    {"peer = 'lockstep'\nnodes = 2", ":2: peer", "nodes = 1"},
    {"peer = 'lockstep'\nfeeds = ['a:b']", "cannot have pipes", "remove"},
    {"isolation = 'process'\nfeeds = ['a:b']", "one process", "remove"},
    {VIEW "request = '0:4,4:4'\nrequest_bytes = 1", ":4: request_bytes", "remove one"},
    {VIEW "snap_bytes = 0x1001", ":3: snap_bytes ends", "at least 0x1001"},
    {VIEW "arg = 'view_u32:0x1000'", "outside the view", "at least 0x1004"},
    {VIEW "fields = ['a:u8:0x1000']", ":3: \"a\" in fields ends", "at least 0x1001"},
    {VIEW "input = 4096", ":3: the input queue", "at least 0x1010"},
    {VIEW "input = '0xfffffff0:16'", "outside the view", "7 MiB"},
    {VIEW "request = '0:4,0xfffffffc:8'", "outside the view", "7 MiB"},
    {VIEW "inbox = '0:65536:4096'", "outside the view", "7 MiB"},
    {VIEW JOB "job_payload = '0:68'", "outside the view", "at least 0x1100"},
    {VIEW "request = '0:65,64:4'", "overlaps the request (0x0 to 0x41)", "move"},
    {VIEW "inbox = '0:4:4'\nrequest = '380:4,512:4'", ":3: the inbox", "overlaps the request ("},
    {VIEW "inbox = '0:4:4'\nrequest = '512:4,380:4'", ":3: the inbox", "response"},
    {VIEW "inbox = '0xe80:4:4'\ninput = 16", ":3: the inbox", "overlaps the input queue"},
    {VIEW JOB "job_base = 248\njob_out = '0:4'", ":5: job_out", "overlaps job_base"},
    {VIEW JOB "job_base = 0\njob_payload = '4:4'", ":5: job_payload", "overlaps job_base"},
    {VIEW JOB "job_out = '0:4'\njob_payload = '252:4'", ":5: job_payload", "overlaps job_out"},
};

START_TEST(a_mistake_gets_its_line_its_cause_and_the_fix)
{
    ck_assert_msg(!parse_native(mistakes[_i].keys), "accepted: %s", mistakes[_i].keys);
    assert_says(mistakes[_i].cause);
    assert_says(mistakes[_i].fix);
}
END_TEST

START_TEST(utf16_is_named_with_or_without_its_mark)
{
    static const char little[] = "\xff\xfen\0=\0001\0", big[] = "\xfe\xff\0n\0=\0001";
    const char *text = _i % 2 ? big : little;
    size_t skipped = _i < 2 ? 0 : 2;

    ck_assert(!parse_bytes(text + skipped, sizeof big - 1 - skipped));
    ck_assert_str_eq(error.text, "p.toml:1: the file is UTF-16; save it as UTF-8");
}
END_TEST

START_TEST(a_long_folder_name_needs_a_name_key)
{
    ck_assert(!manifest_parse(&m, NATIVE, strlen(NATIVE), "p.toml", "a234567890123456", &error));
    assert_says("add name = ");
}
END_TEST

START_TEST(another_backend_keeps_its_keys_unjudged)
{
    ck_assert(parse("name = 'life'\nabi = 9\nblocks = 3"));
    ck_assert(!m.native && strcmp(m.name, "life") == 0);
    ck_assert(!manifest_supported(&m, "p.toml", &error));
    assert_says("add backends = [\"native\"]");
    ck_assert(parse("name = 7\nbackends = ['cuda', 'wasm']\nnodes = 0"));
    ck_assert(!m.native && strcmp(m.name, "hello") == 0);
    ck_assert(!manifest_supported(&m, "p.toml", &error));
    assert_says("p.toml:2: this program is for another backend");
}
END_TEST

static const struct {
    const char *text, *message;
} bad_backends[] = {
    {"blocks = 1\nbackend = ['native']", ":2: unknown key \"backend\"; did you mean \"backends\"?"},
    {"backends = ['natve']", "did you mean \"native\"?"},
    {"backends = 'native'", "backends = ['native']"},
    {"backends = []", "backends is empty"},
    {"backends = ['native', 'wasm']", "cannot be combined"},
    {"backends = ['wasm', 'native']", "cannot be combined"},
};

START_TEST(a_slip_in_backends_is_not_taken_for_another_backend)
{
    ck_assert(!parse(bad_backends[_i].text));
    assert_says(bad_backends[_i].message);
}
END_TEST

START_TEST(the_size_limit_is_exact_and_named)
{
    static char text[MANIFEST_MAX_BYTES + 1] = NATIVE;

    memset(text + strlen(NATIVE), '#', sizeof text - strlen(NATIVE));
    ck_assert(parse_bytes(text, MANIFEST_MAX_BYTES));
    ck_assert(!parse_bytes(text, sizeof text));
    assert_says("64 KiB");
    assert_says("65536 bytes");
}
END_TEST

/* Each repeats `before`, a serial number and `after`, until the file is full. */
static const struct {
    const char *start, *before, *after, *end, *message;
} crowded[] = {
    {"", "", "=1\n", "0=1", "repeated key \"0\""},
    {NATIVE "sms={", "", "=1,", "0=1}", "repeated key \"0\""},
    {NATIVE "feeds=[", "'", ":t',", "'0:t']", "twice"},
    {NATIVE "args=[", "'", "',", "1]", "needs a string"},
    {"sms=", "[", ",", "", "more than 32 deep"},
    {"", "k", "", "", "expected \"=\""},
};

START_TEST(a_full_file_is_judged_quickly)
{
    static char text[MANIFEST_MAX_BYTES];
    char *end = stpcpy(text, crowded[_i].start);

    for (unsigned n = 0; end < text + sizeof text - 32; n++)
        end += sprintf(end, "%s%u%s", crowded[_i].before, n, crowded[_i].after);
    stpcpy(end, crowded[_i].end);
    clock_t start = clock(); /* processor time, which a busy machine does not stretch */
    ck_assert(!parse(text));
    ck_assert_int_lt(clock() - start, CLOCKS_PER_SEC / 4);
    assert_says(crowded[_i].message);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, one_line_is_a_manifest_with_defaults);
    tcase_add_test(tests, keys_of_the_view_reach_their_fields);
    tcase_add_test(tests, keys_of_the_lifecycle_reach_their_fields);
    tcase_add_test(tests, keys_of_the_sandbox_reach_their_fields);
    tcase_add_loop_test(tests, a_program_with_payloads_and_no_pipes_gets_processes_by_default, 0,
                        ARRAY_LEN(isolations));
    tcase_add_test(tests, an_input_queue_without_an_offset_ends_the_view);
    tcase_add_test(tests, a_default_backoff_gives_way_to_a_stated_one);
    tcase_add_test(tests, keys_without_effect_take_any_value_and_are_listed);
    tcase_add_loop_test(tests, values_at_their_limits_are_accepted, 0, ARRAY_LEN(at_the_edge));
    tcase_add_loop_test(tests, spellings_of_one_manifest_read_the_same, 0, ARRAY_LEN(spellings));
    tcase_add_loop_test(tests, a_mistake_gets_its_line_its_cause_and_the_fix, 0,
                        ARRAY_LEN(mistakes));
    tcase_add_loop_test(tests, utf16_is_named_with_or_without_its_mark, 0, 4);
    tcase_add_test(tests, a_long_folder_name_needs_a_name_key);
    tcase_add_test(tests, another_backend_keeps_its_keys_unjudged);
    tcase_add_loop_test(tests, a_slip_in_backends_is_not_taken_for_another_backend, 0,
                        ARRAY_LEN(bad_backends));
    tcase_add_test(tests, the_size_limit_is_exact_and_named);
    tcase_add_loop_test(tests, a_full_file_is_judged_quickly, 0, ARRAY_LEN(crowded));
}
