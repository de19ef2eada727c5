/* bench: what to send, and the report. load.c does the sending. */
#include "admin/admin.h"
#include "admin/load.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mesh/abi/ops.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_DURATION_MS = 2000,
    DEFAULT_WARM_UP_MS = 200,
    DEFAULT_SIZE = 64
};

struct bench {
    struct load_plan plan;
    struct load_result warm_up, measured;
};

static const struct {
    const char *label, *key;
    unsigned per_mille;
} percentiles[] = {
    {"p50", "p50", 500}, {"p99", "p99", 990}, {"p99.9", "p999", 999}, {"max", "max", 1000}};

static int check_options(const struct invocation *in)
{
    const struct bench_options *options = &in->bench;

    if (options->has_size + options->has_op + (options->file != NULL) > 1)
        return admin_usage(in, "give only one of --size, --file and --op");
    if (options->has_duration && options->count > 0)
        return admin_usage(in, "give --duration or --count, not both");
    if (options->has_duration && options->duration_ms == 0)
        return admin_usage(in, "--duration must be more than 0");
    return EXIT_DONE;
}

static bool read_request(const char *path, struct buffer *body)
{
    if (strcmp(path, "-") == 0)
        return buffer_read_all(body, STDIN_FILENO);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool whole = buffer_read_all(body, fd);
    close(fd);
    return whole;
}

static bool invent_request(size_t len, struct buffer *body)
{
    if (!buffer_reserve(body, len))
        return false;
    for (; body->len < len; body->len++)
        body->data[body->len] = (char)('a' + body->len % 26);
    return true;
}

static int make_request(const struct invocation *in, struct buffer *body)
{
    const struct bench_options *options = &in->bench;
    size_t small = body->limit < DEFAULT_SIZE ? body->limit : DEFAULT_SIZE;
    struct error error;

    if (options->file ? read_request(options->file, body)
                      : invent_request(options->has_size ? options->size : small, body))
        return EXIT_DONE;
    if (errno == EFBIG)
        return admin_fail_too_large(in, body->limit);
    error_errno(&error, "cannot make a request of %s", options->file ? options->file : "that size");
    return admin_fail(in, MESH_CALL_FAILED, error.text);
}

static struct load_plan make_plan(const struct invocation *in, const struct buffer *body)
{
    const struct bench_options *options = &in->bench;

    return (struct load_plan){
        .is_request = options->file || options->has_size || (!options->has_op && body->limit > 0),
        .op = options->has_op ? options->op : MESH_OP_TASK,
        .arg = in->arg,
        .bytes = body->data,
        .len = body->len,
        .timeout_ms = in->timeout_ms,
        .rate = options->rate,
        .in_flight = options->in_flight > 0 ? options->in_flight : 1,
        .count = options->count,
        .duration_ms = options->has_duration ? options->duration_ms : DEFAULT_DURATION_MS,
    };
}

static void measure(const struct bench_options *options, mesh_client *client, struct bench *bench)
{
    struct load_plan warm_up = bench->plan;

    warm_up.count = 0;
    warm_up.duration_ms = options->has_warm_up ? options->warm_up_ms : DEFAULT_WARM_UP_MS;
    admin_catch_signal(SIGINT, SA_RESETHAND); /* the second ends the process */
    load_run(client, &warm_up, &bench->warm_up);
    if (bench->warm_up.cut_short) {
        bench->measured.cut_short = true;
        bench->measured.unanswered = bench->warm_up.unanswered;
    } else {
        load_run(client, &bench->plan, &bench->measured);
    }
}

static double seconds_of(const struct load_result *result)
{
    return (double)result->elapsed_ns / (double)NS_PER_S;
}

static double rate_of(const struct load_result *result)
{
    return result->elapsed_ns > 0 ? (double)result->latency.count / seconds_of(result) : 0;
}

static json_t *verdicts_json(const struct load_result *result)
{
    json_t *object = json_object();

    for (unsigned status = 0; status < LOAD_VERDICTS; status++)
        if (status == MESH_CALL_OK || result->verdicts[status] > 0)
            json_object_set_new(object, mesh_status_name(status),
                                print_json_u64(result->verdicts[status]));
    return object;
}

static json_t *latency_json(const struct histogram *latency)
{
    json_t *object = latency->count > 0 ? json_object() : json_null();

    for (size_t i = 0; latency->count > 0 && i < ARRAY_LEN(percentiles); i++)
        json_object_set_new(
            object, percentiles[i].key,
            print_json_u64(histogram_percentile(latency, percentiles[i].per_mille)));
    return object;
}

static void report_json(const struct bench *bench, mesh_status status)
{
    const struct load_plan *plan = &bench->plan;
    const struct load_result *result = &bench->measured;
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"status", json_string(mesh_status_name(status))},
        {"request_bytes", plan->is_request ? print_json_u64(plan->len) : json_null()},
        {"op", plan->is_request ? json_null() : json_integer(plan->op)},
        {"in_flight", json_integer(plan->in_flight)},
        {"calls", print_json_u64(result->calls)},
        {"seconds", json_real(seconds_of(result))},
        {"rate", json_real(rate_of(result))},
        {"latency_ns", latency_json(&result->latency)},
        {"timer_late_ns", print_json_u64(result->timer_late_ns)},
        {"verdicts", verdicts_json(result)},
        {"warm_up_verdicts", verdicts_json(&bench->warm_up)},
        {"unsent", print_json_u64(result->unsent)},
        {"unanswered", print_json_u64(result->unanswered)},
        {"cut_short", json_boolean(result->cut_short)},
    };
    json_t *object = json_object();

    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        json_object_set_new(object, members[i].key, members[i].value);
    print_json(object);
}

static void print_time(const char *label, uint64_t ns, const char *remark)
{
    uint64_t unit = ns < NS_PER_MS ? NS_PER_US : ns < NS_PER_S ? NS_PER_MS : NS_PER_S;

    printf("%-12s%.2f %s%s\n", label, (double)ns / (double)unit,
           unit == NS_PER_US   ? "us"
           : unit == NS_PER_MS ? "ms"
                               : "s",
           remark);
}

static void print_count(const char *label, uint64_t count, const char *remark)
{
    if (count > 0)
        printf("%-11s %" PRIu64 "%s\n", label, count, remark);
}

static void print_plan(const struct load_plan *plan)
{
    if (plan->is_request)
        printf("%-12srequests of %zu bytes", "sent", plan->len);
    else
        printf("%-12stasks with op %u", "sent", plan->op);
    if (plan->rate > 0)
        printf(", %u a second, up to %u in flight\n", plan->rate, plan->in_flight);
    else
        printf(", flat out, %u in flight\n", plan->in_flight);
}

static void report_text(const struct bench *bench)
{
    const struct load_result *result = &bench->measured;

    print_plan(&bench->plan);
    printf("%-12s%" PRIu64 " in %.2f s%s\n", "calls", result->calls, seconds_of(result),
           result->cut_short ? ", cut short" : "");
    for (unsigned status = 0; status < LOAD_VERDICTS; status++)
        print_count(mesh_status_name(status), result->verdicts[status], "");
    print_count("unanswered", result->unanswered, "");
    print_count("unsent", result->unsent, ": the program fell behind this rate");
    if (result->latency.count == 0)
        return;
    printf("%-12s%.1f a second\n", "rate", rate_of(result));
    for (size_t i = 0; i < ARRAY_LEN(percentiles); i++)
        print_time(percentiles[i].label,
                   histogram_percentile(&result->latency, percentiles[i].per_mille), "");
    if (bench->plan.rate > 0)
        print_time("our timer", result->timer_late_ns, " late at worst, which is left out");
}

/* Gives one example of each kind of failure. Returns the verdict with the highest exit code. */
static mesh_status complain(const char *name, const struct bench *bench)
{
    mesh_status worst = MESH_CALL_OK;

    for (unsigned status = MESH_CALL_FAILED; status < LOAD_VERDICTS; status++) {
        bool measured = bench->measured.verdicts[status] > 0;
        const struct load_result *result = measured ? &bench->measured : &bench->warm_up;
        char line[sizeof result->first_message[0] + 128];

        if (result->verdicts[status] == 0)
            continue;
        snprintf(line, sizeof line, "%" PRIu64 " %s%s, the first with: %s",
                 result->verdicts[status], mesh_status_name(status),
                 measured ? "" : " in the warm-up", result->first_message[status]);
        print_complaint(name, line);
        if (admin_exit_code(status) > admin_exit_code(worst))
            worst = status;
    }
    return worst;
}

static int measure_and_report(const struct invocation *in, mesh_client *client,
                              const struct buffer *body)
{
    struct bench bench = {.plan = make_plan(in, body)};

    measure(&in->bench, client, &bench);
    if (!in->json)
        report_text(&bench);
    mesh_status worst = complain(in->name, &bench);
    if (in->json)
        report_json(&bench, worst);
    return admin_exit_code(worst);
}

int run_bench(struct invocation *in)
{
    mesh_client *client = NULL;
    int code = check_options(in);

    if (code != EXIT_DONE || (code = admin_open_client(in, &client)) != EXIT_DONE)
        return code;
    struct buffer body = {.limit = mesh_client_request_limit(client)};
    if ((code = make_request(in, &body)) == EXIT_DONE)
        code = measure_and_report(in, client, &body);
    buffer_free(&body);
    mesh_client_close(client);
    return code;
}
