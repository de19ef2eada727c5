#include "admin/load.h"

#include "admin/admin.h"

#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>

/* How long after the duration a program may take to catch up with the schedule. */
#define CATCH_UP_NS NS_PER_S

enum {
    /* A signal does not end the library's waits, so we look for one this often. */
    LONGEST_WAIT_MS = 50,
    FLIGHTS = 2 * MESH_CLIENT_MAX_CALLS
};

struct flight {
    uint64_t id; /* 0 if the entry is free */
    uint64_t since;
};

struct run {
    mesh_client *client;
    const struct load_plan *plan;
    struct load_result *result;
    uint64_t start, now;
    uint64_t woke; /* from the last wait for the schedule */
    uint64_t sent, total;
    uint64_t last_chance; /* to send */
    struct flight flights[FLIGHTS];
};

/* The entry that holds `wanted`. Ids are consecutive, so it is nearly always the first we try. */
static struct flight *find_flight(struct run *run, uint64_t id, uint64_t wanted)
{
    while (run->flights[id % FLIGHTS].id != wanted)
        id++;
    return &run->flights[id % FLIGHTS];
}

static uint64_t next_due(const struct run *run)
{
    uint64_t rate = run->plan->rate;

    if (rate == 0)
        return run->now;
    return run->start + run->sent / rate * NS_PER_S + run->sent % rate * NS_PER_S / rate;
}

/*
 * A call counts from when it was due, so a stall is charged to every call that it held up. But if
 * we overslept with room to send, the program is not to blame, and it counts from when we woke.
 */
static void send_call(struct run *run, uint64_t due)
{
    const struct load_plan *plan = run->plan;
    uint64_t since = due > run->woke ? due : run->woke;
    uint64_t id = plan->is_request
                      ? mesh_client_submit_call(run->client, plan->arg, plan->bytes, plan->len,
                                                plan->timeout_ms)
                      : mesh_client_submit_task(run->client, plan->op, plan->arg, plan->timeout_ms);

    *find_flight(run, id, 0) = (struct flight){id, since};
    if (since - due > run->result->timer_late_ns)
        run->result->timer_late_ns = since - due;
    run->sent++;
    run->now = clock_now();
}

static void record(struct run *run, const mesh_reply *reply)
{
    struct load_result *result = run->result;
    struct flight *flight = find_flight(run, reply->id, reply->id);
    mesh_status status = (unsigned)reply->status < LOAD_VERDICTS ? reply->status : MESH_CALL_FAILED;

    flight->id = 0;
    result->calls++;
    if (result->verdicts[status]++ == 0)
        snprintf(result->first_message[status], sizeof result->first_message[status], "%s",
                 reply->message);
    if (status < MESH_CALL_NOT_RUNNING)
        histogram_add(&result->latency, run->now - flight->since);
    else if (status != MESH_CALL_BUSY)
        result->cut_short = true;
}

static void collect(struct run *run, int wait_ms)
{
    const mesh_reply *reply = mesh_client_next(run->client, wait_ms);

    run->now = clock_now();
    if (reply)
        record(run, reply);
    else if (wait_ms == 0)
        sched_yield(); /* the worker may need this CPU */
}

static void wait_for_schedule(struct run *run, uint64_t due)
{
    uint64_t until = clock_earlier(due, run->now + LONGEST_WAIT_MS * NS_PER_MS);

    /* The library waits in whole milliseconds, so for the last fraction of one we poll. */
    if (mesh_client_in_flight(run->client) > 0)
        collect(run, (int)((until - run->now) / NS_PER_MS));
    else
        clock_sleep_until(until);
    run->woke = run->now = clock_now();
}

/* False when there is nothing left to do. */
static bool step(struct run *run)
{
    size_t in_flight = mesh_client_in_flight(run->client);
    bool more = run->sent < run->total && run->now < run->last_chance;
    uint64_t due = next_due(run);

    if (!more && in_flight == 0)
        return false;
    if (!more || in_flight == run->plan->in_flight)
        collect(run, LONGEST_WAIT_MS);
    else if (due > run->now)
        wait_for_schedule(run, due);
    else
        send_call(run, due);
    return true;
}

static void set_limits(struct run *run)
{
    const struct load_plan *plan = run->plan;
    uint64_t ms = (uint64_t)plan->duration_ms, end = run->start + ms * NS_PER_MS;

    if (plan->count > 0) {
        run->total = plan->count;
        run->last_chance = CLOCK_NEVER;
    } else if (plan->rate > 0) {
        run->total = (ms * plan->rate + 999) / 1000;
        run->last_chance = end + CATCH_UP_NS;
    } else {
        run->total = UINT64_MAX;
        run->last_chance = end;
    }
}

/* A schedule lasts until the call after its last would be due, or its rate would read too high. */
static void finish(struct run *run)
{
    struct load_result *result = run->result;
    uint64_t due = next_due(run);

    result->elapsed_ns = (due > run->now && !result->cut_short ? due : run->now) - run->start;
    result->unanswered = mesh_client_in_flight(run->client);
    if (run->plan->rate > 0 && !result->cut_short)
        result->unsent = run->total - run->sent;
}

void load_run(mesh_client *client, const struct load_plan *plan, struct load_result *result)
{
    struct run run = {.client = client, .plan = plan, .result = result};

    /* By default the kernel may wake us 50 us late, and the calls would come in bunches. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    run.start = run.now = clock_now();
    set_limits(&run);
    while (!result->cut_short && step(&run))
        if (admin_signal)
            result->cut_short = true;
    finish(&run);
}
