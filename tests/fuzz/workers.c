#include "tests/fuzz/workers.h"

#include "abi/stack_lines.h"
#include "base/files.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/rig.h"

#include <fcntl.h>
#include <mesh/abi/native.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

enum {
    FIRST_PID = 5000000, /* above the kernel's PID_MAX_LIMIT */
    MOST_MOCKS = 64,
    ALIVE = -1
};

static struct mock {
    pid_t pid;
    struct worker *worker; /* what the supervisor knows of it */
    int commands, status, output;
    bool is_paused, hangs, has_started, is_running;
    uint32_t credits;
    int wait_status; /* ALIVE, or how it ends in its next turn */
} mocks[MOST_MOCKS];

static size_t count;
static pid_t next_pid;
static bool new_are_paused;

void workers_reset(void)
{
    CHECK(count == 0);
    next_pid = FIRST_PID;
    new_are_paused = false;
}

static int keep(int fd)
{
    int copy = dup(fd);

    CHECK(fcntl(copy, F_SETFL, O_NONBLOCK) == 0);
    return copy;
}

pid_t __wrap_spawn_child(const struct spawn_plan *plan);
pid_t __wrap_spawn_child(const struct spawn_plan *plan)
{
    CHECK(count < MOST_MOCKS);
    mocks[count++] = (struct mock){.pid = next_pid,
                                   .commands = keep(plan->fds[STDIN_FILENO]),
                                   .status = keep(plan->fds[MESH_NATIVE_STATUS_FD]),
                                   .output = keep(plan->fds[STDOUT_FILENO]),
                                   .is_paused = new_are_paused,
                                   .wait_status = ALIVE};
    return next_pid++;
}

/* Mocks are not confined, so this works on any kernel. With this ABI they need no referee. */
bool __wrap_sandbox_open(struct sandbox *sandbox, const struct manifest *manifest,
                         const struct grant_places *places, struct error *error);
bool __wrap_sandbox_open(struct sandbox *sandbox, const struct manifest *manifest,
                         const struct grant_places *places, struct error *error)
{
    (void)manifest, (void)places, (void)error;
    *sandbox = (struct sandbox){.abi = 6};
    return true;
}

void __wrap_sandbox_close(struct sandbox *sandbox);
void __wrap_sandbox_close(struct sandbox *sandbox)
{
    (void)sandbox;
}

/* The supervisor must never signal a pid that is not one of its living workers'. */
static struct mock *find(pid_t pid)
{
    size_t i = 0;

    while (i < count && mocks[i].pid != pid)
        i++;
    CHECK(i < count);
    return &mocks[i];
}

static void doom(struct mock *mock, int wait_status)
{
    if (mock->wait_status == ALIVE)
        mock->wait_status = wait_status;
}

int __wrap_kill(pid_t group, int number);
int __wrap_kill(pid_t group, int number)
{
    struct mock *mock = find(-group);

    if (number == SIGKILL || (!mock->is_paused && number != STACK_SIGNAL))
        doom(mock, number);
    return 0;
}

uint64_t __wrap_usage_resident_bytes(pid_t pid, bool by_share);
uint64_t __wrap_usage_resident_bytes(pid_t pid, bool by_share)
{
    CHECK(pid >= FIRST_PID && pid < next_pid && !by_share);
    return 4096;
}

bool reaper_start(struct reaper *reaper, struct ev_loop *loop, struct error *error)
{
    (void)error;
    reaper->loop = loop;
    return true;
}

void reaper_watch(struct reaper *reaper, struct child *child)
{
    (void)reaper;
    find(child->pid)->worker = CONTAINER_OF(child, struct worker, process.child);
}

void reaper_name(struct reaper *reaper, struct child *child, pid_t pid)
{
    (void)reaper;
    child->pid = pid;
}

bool reaper_is_parent_of(pid_t pid)
{
    return find(pid) != NULL;
}

void reaper_give_up(struct child *child)
{
    CHECK(!child); /* every mock has a pid, and is reaped */
}

void reaper_tick(struct reaper *reaper)
{
    (void)reaper;
}

static void end(struct mock *mock)
{
    struct child *child = &mock->worker->process.child;

    child->dead = true;
    child->wait_status = mock->wait_status;
    descriptors_close(&mock->commands);
    descriptors_close(&mock->status);
    descriptors_close(&mock->output);
    memmove(mock, mock + 1, (size_t)(mocks + --count - mock) * sizeof *mock);
    child->on_gone(child);
}

static void tell(int fd, const char *line)
{
    files_write_all(fd, line, strlen(line));
}

static bool start(struct mock *mock)
{
    bool is_plain = strcmp(program_name(program_of(mock->worker)), "plain") == 0;

    tell(mock->output, WORKERS_SECRET "\n");
    tell(mock->status, is_plain ? "ready 1\n" : "ready 1 ext=1\n");
    return mock->has_started = true;
}

static void go_online(struct mock *mock)
{
    const struct worker *worker = mock->worker;

    mock->is_running = true;
    if (worker->extended)
        channel_process_words(worker->pool->channel, worker->nodes)->online = worker->nodes.count;
    else
        mesh_mailbox_set(slot_control(worker->pool->home.slot), MESH_P_ONLINE, worker->nodes.count);
    eventfd_write(rig_files(worker->pool)->wake_fd, 1);
}

static bool obey(struct mock *mock)
{
    char text[1024] = "";
    ssize_t n = read(mock->commands, text, sizeof text - 1);

    if (n == 0 || strstr(text, "exit"))
        doom(mock, 0);
    else if (n > 0)
        go_online(mock);
    return n >= 0;
}

static bool must_halt(const struct worker *worker)
{
    const struct process_words *words = channel_process_words(worker->pool->channel, worker->nodes);

    if (worker->extended)
        return words->halt || words->fault || words->spent;
    return mesh_mailbox_get(slot_control(worker->pool->home.slot), MESH_P_SHUTDOWN) != 0;
}

static void learn(struct page_finder *finder, uint32_t serial)
{
    (void)finder, (void)serial; /* it knows every file from the start */
}

static bool page_waits(const struct task_files *files)
{
    struct page_finder finder = {files->file, files->bells, .learn = learn};

    for (size_t i = 0; i < PAGE_FILES; i++)
        finder.known[i] = (struct known_file){files->users[i].serial, files->users[i].file};
    return mesh_pages_waiting(&finder);
}

static bool work_waits(const struct worker *worker)
{
    struct ticket_ring ring = {slot_control(worker->pool->home.slot), NULL};

    return mesh_tickets_waiting(&ring) || (worker->extended && page_waits(rig_files(worker->pool)));
}

static bool serve(struct mock *mock)
{
    struct worker *worker = mock->worker;

    if (must_halt(worker)) {
        char line[32];

        snprintf(line, sizeof line, "halted %u\n", worker->gen);
        tell(mock->status, line);
        mock->is_running = false;
        return true;
    }
    if (!work_waits(worker))
        return false;
    enum act act = node_serve(worker, &mock->credits);
    mock->hangs = act == ACT_HANG;
    if (act == ACT_CRASH)
        doom(mock, SIGSEGV);
    if (!worker->extended) /* in place of the wait for its next poll */
        program_touch(program_of(worker));
    return true;
}

static bool take_turn(struct mock *mock)
{
    if (mock->wait_status != ALIVE) {
        end(mock);
        return true;
    }
    if (mock->is_paused || mock->hangs)
        return false;
    if (!mock->has_started)
        return start(mock);
    /* After a false `halted` the supervisor may give its task file or slot to another. */
    return obey(mock) || (mock->is_running && mock->worker->running && serve(mock));
}

bool workers_take_turns(void)
{
    bool any = false;

    for (size_t i = count; i-- > 0;)
        any |= take_turn(&mocks[i]);
    return any;
}

void workers_release(void)
{
    new_are_paused = false;
    for (size_t i = 0; i < count; i++) {
        mocks[i].is_paused = false;
        if (mocks[i].hangs)
            doom(&mocks[i], SIGKILL);
    }
}

/* Oldest first. With none alive it is one whose pipes are closed. */
static struct mock *choose(struct input *input)
{
    static struct mock nobody = {.commands = -1, .status = -1, .output = -1};

    return count > 0 ? &mocks[input_choice(input, count)] : &nobody;
}

void workers_pause(struct input *input)
{
    choose(input)->is_paused ^= true;
}

void workers_pause_new(struct input *input)
{
    new_are_paused = input_choice(input, 2);
}

void workers_kill(struct input *input)
{
    struct mock *mock = choose(input);
    int how = (int)input_number(input, 1);

    doom(mock, how < NSIG ? how : W_EXITCODE(how, 0));
}

/* The second byte says how often, so that a short input can make a long line. */
static void repeat(int fd, struct input *input)
{
    for (uint32_t times = 1U << input_choice(input, 8); times > 0; times--)
        if (write(fd, input->bytes, input->len) < 0)
            break;
}

void workers_say(struct input *input)
{
    repeat(choose(input)->status, input);
}

void workers_print(struct input *input)
{
    repeat(choose(input)->output, input);
}

void workers_close_pipe(struct input *input)
{
    struct mock *mock = choose(input);

    descriptors_close(input_choice(input, 2) ? &mock->status : &mock->output);
}
