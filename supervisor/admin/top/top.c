/* top's terminal and keys. It polls for each reply, so a paused supervisor cannot freeze it. */
#include "admin/admin.h"
#include "admin/top/cursor.h"
#include "admin/top/draw.h"
#include "base/array.h"

#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <term.h>
#include <unistd.h>

#define REFRESH_NS NS_PER_S
#define CONNECT_NS (50 * NS_PER_MS)
#define SILENCE_NS (2 * NS_PER_S)

struct session {
    struct invocation *in;
    bool awaits_reply;
    uint64_t asked_at;
    char asked_log[MESH_NAME_BYTES];
    struct top_model model;
};

/* They arrive only inside ppoll, so none falls between a check and the wait. */
static void catch_signals(sigset_t *while_waiting)
{
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH); /* curses handles it */
    for (size_t i = 0; i < ARRAY_LEN(ending); i++) {
        sigaddset(&blocked, ending[i]);
        admin_catch_signal(ending[i], 0);
    }
    sigprocmask(SIG_BLOCK, &blocked, while_waiting);
}

static const char *wanted_log(const struct session *session)
{
    const Meshpb__Program *program = top_model_selected(&session->model);

    return program ? program->name : "";
}

static void note_trouble(struct session *session, const char *message)
{
    snprintf(session->model.trouble, sizeof session->model.trouble, "%s", message);
}

static void take_reply(struct session *session)
{
    struct link *link = &session->in->link;

    for (size_t i = 0; i < link->reply->n_programs; i++)
        if (!link->reply->programs[i]->totals)
            link->reply->n_programs = i; /* no supervisor sends that */
    top_model_update(&session->model, link->reply);
    link->reply = NULL;
    memcpy(session->model.log_of, session->asked_log, sizeof session->asked_log);
}

static void ask(struct session *session)
{
    struct link *link = &session->in->link;
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    session->asked_at = clock_now();
    snprintf(session->asked_log, sizeof session->asked_log, "%s", wanted_log(session));
    if (!mesh_link_alive(link) &&
        mesh_link_open(link, session->model.socket, session->asked_at + CONNECT_NS) !=
            MESHPB__STATUS__OK) {
        note_trouble(session, link->error);
        mesh_link_close(link);
        return;
    }
    request.command = MESHPB__COMMAND__METRICS;
    request.detail = true;
    request.log = session->asked_log;
    /* One small request at a time cannot fill the socket. Receiving finds any failure. */
    mesh_link_send(link, &request, NULL, 0, CLOCK_NEVER);
    session->awaits_reply = true;
}

static void receive(struct session *session)
{
    struct link *link = &session->in->link;
    Meshpb__Status status = mesh_link_receive(link, clock_now());

    if (status == MESHPB__STATUS__TIMED_OUT) {
        if (clock_now() - session->asked_at >= SILENCE_NS)
            note_trouble(session, "the supervisor does not answer; it may be paused");
        return;
    }
    session->awaits_reply = false;
    if (status == MESHPB__STATUS__OK && link->reply->status == MESHPB__STATUS__OK)
        take_reply(session);
    else
        note_trouble(session, admin_message(session->in));
}

/* A new selection needs its log at once. */
static uint64_t next_request(const struct session *session)
{
    return strcmp(session->asked_log, wanted_log(session)) != 0 ? 0
                                                                : session->asked_at + REFRESH_NS;
}

/* False if it means quit. */
static bool obey(struct top_model *model, int key)
{
    size_t page = model->nodes_shown;

    if (key == KEY_DOWN || key == 'j')
        top_model_move(model, 1);
    else if (key == KEY_UP || key == 'k')
        top_model_move(model, -1);
    else if (key == KEY_END || key == 'G')
        top_model_move(model, MESH_PROG_SLOTS);
    else if (key == KEY_HOME || key == 'g')
        top_model_move(model, -MESH_PROG_SLOTS);
    else if (key == KEY_RIGHT || key == KEY_NPAGE || key == 'l')
        model->first_node += page;
    else if (key == KEY_LEFT || key == KEY_PPAGE || key == 'h')
        model->first_node -= model->first_node < page ? model->first_node : page;
    else if (key == '\f')
        clearok(curscr, TRUE);
    return key != 'q' && key != 'Q';
}

/* False once the terminal has gone. */
static bool wait_for_news(const struct session *session, const sigset_t *mask)
{
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0},
                               {session->awaits_reply ? session->in->link.fd : -1, POLLIN, 0}};
    uint64_t now = clock_now();
    uint64_t due = session->awaits_reply ? now + REFRESH_NS : next_request(session);
    struct timespec limit = clock_timespec(due > now ? due - now : 0);

    ppoll(watched, ARRAY_LEN(watched), &limit, mask);
    return !(watched[0].revents & (POLLHUP | POLLERR | POLLNVAL));
}

static void watch(struct session *session, const sigset_t *mask)
{
    do {
        for (int key; (key = getch()) != ERR;)
            if (!obey(&session->model, key))
                return;
        if (session->awaits_reply)
            receive(session);
        if (!session->awaits_reply && clock_now() >= next_request(session))
            ask(session);
        top_draw(&session->model);
    } while (wait_for_news(session, mask) && !admin_signal);
}

/* newterm would accept one that cannot move its cursor. */
static bool terminal_is_usable(void)
{
    int why;

    if (setupterm(NULL, STDOUT_FILENO, &why) != OK)
        return false;
    bool usable = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return usable;
}

static int run_on_screen(struct session *session)
{
    sigset_t mask;

    setlocale(LC_CTYPE, "");
    catch_signals(&mask);
    SCREEN *screen = terminal_is_usable() ? newterm(NULL, stdout, stdin) : NULL;
    if (!screen)
        return admin_fail(session->in, MESH_CALL_FAILED,
                          "top cannot draw on this kind of terminal; check TERM");
    cbreak();
    noecho();
    nodelay(stdscr, TRUE);
    keypad(stdscr, TRUE);
    set_escdelay(50);
    curs_set(0);
    cursor_prepare();
    watch(session, &mask);
    endwin();
    delscreen(screen);
    return EXIT_DONE;
}

int run_top(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    char socket[sizeof in->link.path];

    if (in->json)
        return admin_usage(in, "top has no JSON; meshadm metrics --json has its numbers");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return admin_fail(in, MESH_CALL_FAILED,
                          "top needs a terminal; for a script, use meshadm status or metrics");
    request.detail = true;
    int code = admin_request(in, &request, NULL, 0);
    if (code != EXIT_DONE)
        return code;
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return admin_fail(in, MESH_CALL_FAILED, "out of memory");

    /* If this supervisor goes away, we wait for it, and do not turn to the system's. */
    session->model.socket = memcpy(socket, in->link.path, sizeof socket);
    session->in = in;
    session->asked_at = clock_now();
    take_reply(session);
    code = run_on_screen(session);
    meshpb__reply__free_unpacked(session->model.reply, NULL);
    free(session);
    return code;
}
