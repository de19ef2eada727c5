#include "tests/fuzz/workers.h"

#include "abi/stack_lines.h"
#include "base/files.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/rig.h"

#include <fcntl.h>
#include <mesh/abi/native.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    FIRST_PID = 5000000, /* above the kernel's PID_MAX_LIMIT */
    MOST_MOCKS = 64,
    ALIVE = -1
};

static struct mock {
    pid_t pid;
    struct worker *worker; /* what the supervisor knows of it; NULL for an orphan */
    int commands, status, output;
    bool is_template, is_fork;
    bool is_paused, hangs, has_started, is_running;
    uint32_t credits;
    int wait_status; /* ALIVE, or how it ends in its next turn */
} mocks[MOST_MOCKS];

static size_t count;
static pid_t next_pid;
static bool new_are_paused;
static LIST_HEAD(, child) children;

void workers_reset(void)
{
    CHECK(count == 0 && LIST_EMPTY(&children));
    next_pid = FIRST_PID;
    new_are_paused = false;
}

static int keep(int fd)
{
    int copy = dup(fd);

    CHECK(fcntl(copy, F_SETFL, O_NONBLOCK) == 0);
    return copy;
}

static struct mock *add(int commands, int status, int output)
{
    CHECK(count < MOST_MOCKS);
    mocks[count] = (struct mock){.pid = next_pid++,
                                 .commands = keep(commands),
                                 .status = keep(status),
                                 .output = keep(output),
                                 .is_paused = new_are_paused,
                                 .wait_status = ALIVE};
    return &mocks[count++];
}

pid_t __wrap_spawn_child(const struct spawn_plan *plan);
pid_t __wrap_spawn_child(const struct spawn_plan *plan)
{
    struct mock *mock =
        add(plan->fds[STDIN_FILENO], plan->fds[MESH_NATIVE_STATUS_FD], plan->fds[STDOUT_FILENO]);

    mock->is_template = plan->is_template;
    return mock->pid;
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

int __wrap_sandbox_make_rules(const struct sandbox *sandbox, const struct sandbox_own *own,
                              struct error *error);
int __wrap_sandbox_make_rules(const struct sandbox *sandbox, const struct sandbox_own *own,
                              struct error *error)
{
    (void)sandbox, (void)own, (void)error;
    return eventfd(0, 0);
}

static struct mock *find(pid_t pid)
{
    for (size_t i = 0; i < count; i++)
        if (mocks[i].pid == pid)
            return &mocks[i];
    return NULL;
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

    CHECK(mock); /* the supervisor must signal none but its living workers */
    if (number == SIGKILL || (!mock->is_paused && number != STACK_SIGNAL))
        doom(mock, number);
    return 0;
}

uint64_t __wrap_usage_resident_bytes(pid_t pid, bool by_share);
uint64_t __wrap_usage_resident_bytes(pid_t pid, bool by_share)
{
    (void)by_share;
    CHECK((pid >= FIRST_PID && pid < next_pid) || rig.is_damaged);
    return 4096;
}

bool reaper_start(struct reaper *reaper, struct ev_loop *loop, struct error *error)
{
    (void)error;
    reaper->loop = loop;
    return true;
}

static struct worker *worker_of(struct child *child)
{
    return CONTAINER_OF(child, struct worker, process.child);
}

static ino_t pipe_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

/* By its status pipe, since the pid that the supervisor has for it may be missing or false. */
static void find_worker(struct mock *mock)
{
    struct child *child;

    LIST_FOREACH (child, &children, link)
        if (pipe_of(worker_of(child)->process.status.fd) == pipe_of(mock->status))
            mock->worker = worker_of(child);
}

void reaper_watch(struct reaper *reaper, struct child *child)
{
    (void)reaper;
    LIST_INSERT_HEAD(&children, child, link);
    if (count > 0 && !mocks[count - 1].has_started && !mocks[count - 1].worker)
        find_worker(&mocks[count - 1]);
}

static struct child *child_named(pid_t pid)
{
    struct child *child;

    LIST_FOREACH (child, &children, link)
        if (child->pid == pid)
            return child;
    return NULL;
}

void reaper_name(struct reaper *reaper, struct child *child, pid_t pid)
{
    (void)reaper;
    if (pid > 1 && !child_named(pid))
        child->pid = pid;
}

bool reaper_is_parent_of(pid_t pid)
{
    return find(pid) != NULL;
}

void reaper_give_up(struct child *child)
{
    for (struct mock *mock = mocks; mock < mocks + count; mock++) {
        if (mock->worker == worker_of(child)) {
            mock->worker = NULL;
            doom(mock, SIGKILL);
        }
    }
    LIST_REMOVE(child, link);
    child->on_gone(child);
}

void reaper_tick(struct reaper *reaper)
{
    (void)reaper;
}

static struct child *identify(pid_t pid)
{
    struct child *child;

    LIST_FOREACH (child, &children, link)
        if (child->pid == 0 && !child_named(pid))
            child->look_for_pid(child);
    return child_named(pid);
}

static void end(struct mock *mock)
{
    struct child *child = identify(mock->pid);

    if (child) {
        child->dead = true;
        child->wait_status = mock->wait_status;
    }
    descriptors_close(&mock->commands);
    descriptors_close(&mock->status);
    descriptors_close(&mock->output);
    memmove(mock, mock + 1, (size_t)(mocks + --count - mock) * sizeof *mock);
    if (child)
        reaper_give_up(child);
}

static void tell(int fd, const char *line)
{
    files_write_all(fd, line, strlen(line));
}

static bool start(struct mock *mock)
{
    bool is_plain = strcmp(program_name(program_of(mock->worker)), "plain") == 0;

    if (mock->is_fork)
        dprintf(mock->status, FORK_HAS_PID "%d\n", mock->pid);
    tell(mock->output, WORKERS_SECRET "\n");
    tell(mock->status, is_plain            ? "ready 1\n"
                       : mock->is_template ? "ready 1 ext=1 " TEMPLATE_ACCEPTS "\n"
                                           : "ready 1 ext=1\n");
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

static void make_fork(struct fork_request *request)
{
    struct mock *fork =
        add(request->fds[FORK_COMMANDS], request->fds[FORK_STATUS], request->fds[FORK_OUTPUT]);

    fork->is_fork = true;
    find_worker(fork);
    if (!fork->worker) /* the supervisor has stopped waiting for it */
        doom(fork, 0);
    for (int i = 0; i < FORK_FILES; i++)
        descriptors_close(&request->fds[i]);
}

int __real_poll(struct pollfd *fds, nfds_t count, int timeout_ms);

static bool obey_as_template(struct mock *mock)
{
    struct fork_request request;

    if (__real_poll(&(struct pollfd){.fd = mock->commands, .events = POLLIN}, 1, 0) == 0)
        return false;
    if (mesh_fork_await(mock->commands, &request) == FORK_ASKED)
        make_fork(&request);
    else
        doom(mock, 0);
    return true;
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

        if (worker->extended)
            channel_process_words(worker->pool->channel, worker->nodes)->halted = 1;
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
    if (mock->is_template)
        return obey_as_template(mock);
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
    const struct mock *mock = choose(input);

    rig.is_damaged |= mock->is_fork && !mock->has_started; /* it may give a false pid */
    repeat(mock->status, input);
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
