/* mesh_worker_run: it says that the worker is ready, and then obeys the host's commands. */
#include "abi/clock.h"
#include "worker-sdk/template.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_COMMAND = 128,
    MOST_NUMBERS = 5,
    STANDBY_AFTER_MS = 10, /* a worker that is not told to run by then has time on its hands */
};

struct command_reader {
    char bytes[LONGEST_COMMAND];
    size_t start, end;
};

/* Not stdio, whose lock we would hold while another thread calls exit(). */
static int next_byte(struct command_reader *reader)
{
    while (reader->start == reader->end) {
        ssize_t n = read(mesh_sdk.commands, reader->bytes, sizeof reader->bytes);

        if (n == 0 || (n < 0 && errno != EINTR))
            return EOF;
        reader->start = 0;
        reader->end = n > 0 ? (size_t)n : 0;
    }
    return (unsigned char)reader->bytes[reader->start++];
}

/* False at end of file. A line that is too long, or holds a NUL, reads as an empty one. */
static bool next_line(struct command_reader *reader, char line[LONGEST_COMMAND])
{
    size_t len = 0;

    for (int byte = next_byte(reader); byte != '\n'; byte = next_byte(reader)) {
        if (byte == EOF)
            return false;
        if (byte == '\0')
            len = LONGEST_COMMAND;
        if (len < LONGEST_COMMAND)
            line[len++] = (char)byte;
    }
    line[len < LONGEST_COMMAND ? len : 0] = '\0';
    return true;
}

/* How many numbers follow, each after spaces; or -1 if anything else does. */
static int parse_numbers(const char *text, uint32_t numbers[MOST_NUMBERS])
{
    for (int count = 0;; count++) {
        const char *digits = text + strspn(text, " ");
        char *end;

        if (*digits == '\0')
            return count;
        if (digits == text || *digits < '0' || *digits > '9' || count == MOST_NUMBERS)
            return -1;
        unsigned long long value = strtoull(digits, &end, 10);
        if (value > UINT32_MAX)
            return -1;
        numbers[count] = (uint32_t)value;
        text = end;
    }
}

static bool parse_run(const char *line, struct run_command *run)
{
    uint32_t n[MOST_NUMBERS] = {0};

    if (strncmp(line, "run", 3) != 0 ||
        parse_numbers(line + 3, n) != (mesh_sdk.files.tasks ? 5 : 2))
        return false;
    *run = (struct run_command){
        .gen = n[0], .slot = n[1], .process = n[2], .first_node = n[3], .node_count = n[4]};
    return run->slot < MESH_PROG_SLOTS && run->process < TASK_FILE_PROCESSES;
}

static void tell_nodes_to_leave(void)
{
    STORE_ORDERED(&mesh_sdk.leaving, true);
    if (mesh_sdk.files.tasks && LOAD_ORDERED(&mesh_sdk.nodes_running) > 0)
        mesh_doorbell_wake_all(&mesh_sdk.files.bells->bell);
}

static void *await_hang_up(void *unused)
{
    while (poll(&(struct pollfd){.fd = mesh_sdk.commands}, 1, -1) <= 0)
        continue;
    tell_nodes_to_leave();

    /* Nobody is left to kill a task that hangs. */
    for (struct timespec left = {.tv_sec = 1}; nanosleep(&left, &left) < 0 && errno == EINTR;)
        continue;
    if (LOAD_ORDERED(&mesh_sdk.nodes_running) > 0)
        _exit(EXIT_FAILURE);
    return unused;
}

/*
 * Nobody reads commands while this thread is a node. A child of meshvisord dies with it anyway, but
 * one that a wrapper script started has to watch for that.
 */
static void watch_for_hang_up(void)
{
    pthread_t thread;

    if (mesh_sdk_dies_with_host())
        return;
    if (pthread_create(&thread, NULL, await_hang_up, NULL) != 0)
        mesh_worker_panic("cannot start a thread");
    pthread_detach(thread);
}

void mesh_worker_run(const mesh_worker_program *program)
{
    struct command_reader reader = {0};
    char line[LONGEST_COMMAND];
    struct run_command run;

    mesh_sdk_attach();
    if (!program || !program->task)
        mesh_worker_panic("mesh_worker_run needs a program with a task function");
    mesh_sdk.program = *program;
    if (mesh_sdk_is_template()) {
        mesh_sdk_be_template();
    } else if (mesh_sdk.files.tasks) {
        mesh_sdk_watch_process();
        watch_for_hang_up();
    }
    mesh_sdk_tell_host(mesh_sdk.files.tasks ? "ready 1 ext=1\n" : "ready 1\n");
    if (mesh_sdk.files.tasks &&
        poll(&(struct pollfd){mesh_sdk.commands, POLLIN, 0}, 1, STANDBY_AFTER_MS) == 0)
        mesh_sdk_prepare_run();

    while (next_line(&reader, line) && strcmp(line, "exit") != 0) {
        if (parse_run(line, &run) && LOAD_ORDERED(&mesh_sdk.nodes_running) == 0) {
            mesh_sdk_finish_run();
            mesh_sdk_start_run(&run);
        }
    }
    tell_nodes_to_leave();
    mesh_sdk_finish_run();
    exit(EXIT_SUCCESS);
}

uint64_t mesh_worker_now_ns(void)
{
    return clock_now();
}
