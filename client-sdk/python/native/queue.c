/*
 * A pool's tasks, from `add` until their outcomes are taken. It is in C so that no
 * KeyboardInterrupt can fall between a reply and its task.
 *
 *     waiting --there is room--> flying --the reply--> finished --its owner is settled--> (none)
 *
 * A task without an owner, as map's are, skips `finished`. Its outcome is a message, a verdict, an
 * exception, or Ellipsis if it was withdrawn.
 *
 * The GIL is the lock, of the client too. It is let go only for a nap, and an object is released,
 * which may run any code, only where the lists are in order.
 *
 * One thread is the *collector*, which sees to every task. A thread that wants a result is a
 * *helper*, and takes replies itself. While there are helpers the collector only dozes, since to
 * wake it for each reply would cost more than the rest of a call.
 */
#include "client-sdk/python/native/native.h"

#include "abi/atomics.h"

#include <sys/queue.h>

#define DOZE_NS NS_PER_MS

enum {
    WIDEST_WINDOW = 64, /* tasks that fly at once, if they are small and nodes are few */
    WINDOW_BYTES = 4 * 1024 * 1024, /* of their requests */
    LARGE_REPLY = 256 * 1024,
};

struct task {
    PyObject base;
    TAILQ_ENTRY(task) link;
    struct task_list *list; /* which holds a reference to it; or NULL */
    PyObject *message;      /* until it is sent */
    PyObject *owner;        /* while it is in a list; or NULL */
    PyObject *outcome;      /* NULL until it has ended */
    uint64_t id;
    size_t bytes;
};

TAILQ_HEAD(task_list, task);

struct queue {
    PyObject base;
    mesh_client *client; /* NULL once it is closed */
    struct task_list waiting, flying, finished;
    size_t flying_count, flying_bytes;
    size_t window, narrowest; /* the second keeps every node busy */
    bool is_draining;

    enum {
        AWAKE,
        DOZING,
        ASLEEP,
        NAPPING
    } collector;
    uint64_t collector_due;
    uint32_t bell; /* which ends a doze or a sleep */
    unsigned helpers;
    bool was_helped; /* since the collector last looked */
};

static void rouse_collector(struct queue *queue)
{
    if (queue->collector == NAPPING && queue->client) {
        mesh_client_end_naps(queue->client);
    } else if (queue->collector != AWAKE) {
        queue->bell++;
        futex_wake(&queue->bell, FUTEX_BITSET_MATCH_ANY);
    }
    queue->collector = AWAKE;
}

static void move(struct queue *queue, struct task *task, struct task_list *list)
{
    if (task->list == &queue->flying) {
        queue->flying_count--;
        queue->flying_bytes -= task->bytes;
    }
    if (task->list)
        TAILQ_REMOVE(task->list, task, link);
    if ((task->list = list))
        TAILQ_INSERT_TAIL(list, task, link);
    if (list == &queue->flying) {
        queue->flying_count++;
        queue->flying_bytes += task->bytes;
    }
}

/* Takes it out of its list. Returns its owner, or NULL. */
static PyObject *let_go(struct queue *queue, struct task *task)
{
    PyObject *owner = task->owner;

    move(queue, task, NULL);
    task->owner = NULL;
    Py_CLEAR(task->message);
    Py_DECREF(&task->base);
    return owner;
}

static PyObject *take_exception(void)
{
    PyObject *type, *error, *traceback;
    int collects = PyGC_Disable();

    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (collects)
        PyGC_Enable();
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* It takes over `outcome`. If that is NULL, the exception is the outcome. */
static void finish(struct queue *queue, struct task *task, PyObject *outcome)
{
    task->outcome = outcome ? outcome : take_exception();
    if (task->owner)
        move(queue, task, &queue->finished);
    else
        let_go(queue, task);
}

static struct task *find_flying(const struct queue *queue, uint64_t id)
{
    struct task *task = TAILQ_FIRST(&queue->flying);

    while (task->id != id)
        task = TAILQ_NEXT(task, link);
    return task;
}

static void take_reply(struct queue *queue, const mesh_reply *reply)
{
    struct task *task = find_flying(queue, reply->id);
    int collects = PyGC_Disable();
    PyObject *outcome = reply->status == MESH_CALL_OK ? native_unpack(reply->data, reply->len)
                                                      : native_verdict(reply);

    if (!outcome && PyErr_ExceptionMatches(PyExc_ValueError)) {
        PyErr_Clear();
        outcome = native_verdict(&(mesh_reply){.status = MESH_CALL_FAILED,
                                               .started = true,
                                               .message = "the worker's reply is damaged"});
    }
    if (collects)
        PyGC_Enable();
    /* Each page that flies may come to hold a reply like this one. */
    if (reply->len > LARGE_REPLY)
        queue->window = queue->narrowest;
    else if (queue->window < WIDEST_WINDOW)
        queue->window++;
    finish(queue, task, outcome);
}

static void send_task(struct queue *queue, struct task *task)
{
    void *room = mesh_client_reserve(queue->client, task->bytes);

    if (!room || native_pack(task->message, room) < 0) {
        finish(queue, task, room ? NULL : PyErr_NoMemory());
        return;
    }
    task->id = mesh_client_submit_call(queue->client, 0, room, task->bytes, -1);
    move(queue, task, &queue->flying);
    Py_CLEAR(task->message);
}

static bool has_room_for(const struct queue *queue, const struct task *task)
{
    return queue->flying_count < queue->narrowest ||
           (queue->flying_count < queue->window &&
            queue->flying_bytes + task->bytes <= WINDOW_BYTES);
}

static void send_what_fits(struct queue *queue)
{
    for (struct task *task; (task = TAILQ_FIRST(&queue->waiting)) && has_room_for(queue, task);)
        send_task(queue, task);
}

static void step(struct queue *queue)
{
    for (const mesh_reply *reply; queue->client && (reply = mesh_client_next(queue->client, 0));)
        take_reply(queue, reply);
    send_what_fits(queue);
}

/* Returns how long it took. */
static uint64_t wait_without_gil(struct mesh_nap nap)
{
    struct timespec until = clock_timespec(nap.until);
    uint64_t start = clock_now();
    PyThreadState *thread = PyEval_SaveThread();

    futex_wait(nap.word, nap.value, FUTEX_BITSET_MATCH_ANY,
               nap.until == CLOCK_NEVER ? NULL : &until);
    uint64_t ns = clock_now() - start;
    PyEval_RestoreThread(thread);
    return ns;
}

static PyObject *too_large(const struct queue *queue, const struct task *task)
{
    char message[128];

    snprintf(message, sizeof message, "the call takes %zu bytes, and the limit is %zu", task->bytes,
             mesh_client_request_limit(queue->client));
    return native_refusal(MESH_CALL_TOO_LARGE, message);
}

static PyObject *add(struct queue *queue, PyObject *const *args, Py_ssize_t count)
{
    struct task *task = count == 2 ? (struct task *)args[0] : NULL;

    if (!task || Py_TYPE(&task->base) != native_task_type || task->list)
        return PyErr_Format(PyExc_TypeError, "add takes a new task and its owner");
    if (queue->is_draining)
        return Py_NewRef(Py_False);
    Py_INCREF(&task->base);
    task->owner = args[1] == Py_None ? NULL : Py_NewRef(args[1]);
    if (task->outcome || task->bytes > mesh_client_request_limit(queue->client)) {
        finish(queue, task, task->outcome ? task->outcome : too_large(queue, task));
    } else {
        move(queue, task, &queue->waiting);
        (queue->flying_count < queue->window ? send_what_fits : step)(queue);
    }
    if (queue->collector == ASLEEP || (queue->collector == NAPPING && queue->client &&
                                       (mesh_client_due_at(queue->client) < queue->collector_due ||
                                        !TAILQ_EMPTY(&queue->finished))))
        rouse_collector(queue);
    return Py_NewRef(Py_True);
}

static bool help_until(struct queue *queue, const struct task *task, uint64_t deadline)
{
    struct mesh_nap nap;

    for (step(queue); !task->outcome && task->list && clock_now() < deadline; step(queue)) {
        queue->was_helped = true;
        if (!mesh_client_plan_nap(queue->client, true, &nap))
            continue;
        if (!TAILQ_EMPTY(&queue->finished) && queue->collector == DOZING)
            rouse_collector(queue);
        nap.until = clock_earlier(nap.until, deadline);
        uint64_t ns = wait_without_gil(nap);
        if (queue->client)
            mesh_client_note_nap(queue->client, ns);
        /* A long task gains nothing from our help, and the collector need not doze through it. */
        queue->was_helped = ns < DOZE_NS;
        if (PyErr_CheckSignals() < 0)
            return false;
    }
    return true;
}

static struct task *as_task(PyObject *object)
{
    if (Py_TYPE(object) == native_task_type)
        return (struct task *)object;
    PyErr_SetString(PyExc_TypeError, "that is not a task");
    return NULL;
}

/* Many helpers would all wake for each reply. A task with an owner has the collector to rely on. */
static PyObject *help(struct queue *queue, PyObject *args)
{
    struct task *task;
    int ms;

    if (!PyArg_ParseTuple(args, "O!i", native_task_type, &task, &ms))
        return NULL;
    if (!task->outcome && (queue->helpers == 0 || !task->owner)) {
        queue->helpers++;
        queue->was_helped = true;
        bool ok = help_until(queue, task, clock_after_ms(ms));
        queue->helpers--;
        if (!ok)
            return NULL;
    }
    if (task->list != &queue->finished)
        return Py_NewRef(Py_False);
    Py_DECREF(let_go(queue, task));
    return Py_NewRef(Py_True);
}

static PyObject *hand_back(struct queue *queue, PyObject *args)
{
    struct task *task;
    PyObject *owner;

    if (!PyArg_ParseTuple(args, "O!O", native_task_type, &task, &owner))
        return NULL;
    if (task->outcome && !task->list) {
        Py_INCREF(&task->base);
        task->owner = Py_NewRef(owner);
        move(queue, task, &queue->finished);
        rouse_collector(queue);
    }
    return Py_NewRef(Py_None);
}

static void rest(struct queue *queue)
{
    struct mesh_nap nap = {&queue->bell, queue->bell, CLOCK_NEVER};

    if (queue->was_helped) {
        queue->collector = DOZING;
        nap.until = clock_now() + DOZE_NS;
    } else if (queue->flying_count == 0) {
        queue->collector = ASLEEP;
    } else if (mesh_client_plan_nap(queue->client, false, &nap)) {
        queue->collector = NAPPING;
    } else {
        return;
    }
    queue->was_helped = false;
    queue->collector_due = nap.until;
    wait_without_gil(nap);
    queue->collector = AWAKE;
}

static PyObject *collect(struct queue *queue, PyObject *unused)
{
    (void)unused;
    for (step(queue); TAILQ_EMPTY(&queue->finished); step(queue)) {
        if (queue->is_draining && queue->flying_count == 0)
            return Py_NewRef(Py_None);
        rest(queue);
    }
    return let_go(queue, TAILQ_FIRST(&queue->finished));
}

static bool is_queued(const struct queue *queue, const struct task *task)
{
    return task->list == &queue->waiting ||
           (task->list == &queue->flying && mesh_client_is_queued(queue->client, task->id));
}

static PyObject *has_started(struct queue *queue, PyObject *object)
{
    const struct task *task = as_task(object);

    return task ? PyBool_FromLong(!is_queued(queue, task) && task->outcome != Py_Ellipsis) : NULL;
}

static void withdraw_task(struct queue *queue, struct task *task)
{
    if (task->list != &queue->waiting &&
        (task->list != &queue->flying || !mesh_client_withdraw(queue->client, task->id)))
        return;
    if (queue->helpers > 0)
        mesh_client_end_naps(queue->client);
    rouse_collector(queue);
    finish(queue, task, Py_NewRef(Py_Ellipsis));
}

static PyObject *withdraw(struct queue *queue, PyObject *object)
{
    struct task *task = as_task(object);

    if (!task)
        return NULL;
    withdraw_task(queue, task);
    return PyBool_FromLong(task->outcome == Py_Ellipsis);
}

static PyObject *list_withdrawn(const struct queue *queue)
{
    PyObject *owners = PyList_New(0);

    for (const struct task *task = TAILQ_FIRST(&queue->finished); task && owners;
         task = TAILQ_NEXT(task, link))
        if (task->outcome == Py_Ellipsis && PyList_Append(owners, task->owner) < 0)
            Py_CLEAR(owners);
    return owners;
}

static PyObject *withdraw_all(struct queue *queue, PyObject *unused)
{
    (void)unused;
    while (!TAILQ_EMPTY(&queue->waiting))
        withdraw_task(queue, TAILQ_FIRST(&queue->waiting));
    for (size_t tries = queue->flying_count; tries > 0 && queue->flying_count > 0; tries--) {
        struct task *task = TAILQ_LAST(&queue->flying, task_list);

        /* To the front, in case it stays. */
        TAILQ_REMOVE(&queue->flying, task, link);
        TAILQ_INSERT_HEAD(&queue->flying, task, link);
        withdraw_task(queue, task);
    }
    step(queue);
    return list_withdrawn(queue);
}

static PyObject *is_draining(struct queue *queue, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(queue->is_draining);
}

static PyObject *drain(struct queue *queue, PyObject *unused)
{
    (void)unused;
    queue->is_draining = true;
    rouse_collector(queue);
    return Py_NewRef(Py_None);
}

/* Every task is in order before any is released, so nothing finds one that flies with no client. */
static void close_with(struct queue *queue, PyObject *outcome)
{
    struct task_list ended = TAILQ_HEAD_INITIALIZER(ended);
    struct task *task;

    queue->is_draining = true;
    rouse_collector(queue);
    if (queue->client)
        mesh_client_end_naps(queue->client);
    mesh_client_close(queue->client);
    queue->client = NULL;
    while ((task = TAILQ_FIRST(&queue->flying)) || (task = TAILQ_FIRST(&queue->waiting))) {
        task->outcome = Py_NewRef(outcome);
        move(queue, task, task->owner ? &queue->finished : &ended);
    }
    while (!TAILQ_EMPTY(&ended))
        let_go(queue, TAILQ_FIRST(&ended));
}

static PyObject *close_queue(struct queue *queue, PyObject *outcome)
{
    close_with(queue, outcome);
    return Py_NewRef(Py_None);
}

static PyObject *open_queue(struct queue *queue, PyObject *args)
{
    struct native_supervisor *supervisor;
    mesh_client *client;
    int nodes, limit_ms;

    if (!PyArg_ParseTuple(args, "O!ii", native_supervisor_type, &supervisor, &nodes, &limit_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    mesh_status status = mesh_client_open_for_pool(&client, supervisor->supervisor);
    PyEval_RestoreThread(thread);
    if (status != MESH_CALL_OK)
        return native_refusal(status, mesh_client_open_error());
    mesh_client_limit_tasks(client, limit_ms);
    queue->client = client;
    queue->window = queue->narrowest = clock_earlier(2 * (uint64_t)nodes, MESH_CLIENT_MAX_CALLS);
    queue->is_draining = false;
    return Py_NewRef(Py_None);
}

static PyObject *make_queue(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct queue *queue = (struct queue *)PyType_GenericAlloc(type, 0);

    (void)args, (void)keywords;
    if (!queue)
        return NULL;
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->flying);
    TAILQ_INIT(&queue->finished);
    queue->is_draining = true;
    return &queue->base;
}

static void dealloc_queue(struct queue *queue)
{
    close_with(queue, Py_Ellipsis);
    while (!TAILQ_EMPTY(&queue->finished))
        Py_DECREF(let_go(queue, TAILQ_FIRST(&queue->finished)));
    native_free(&queue->base);
}

static PyMethodDef queue_methods[] = {
    {"add", NATIVE_METHOD(add), METH_FASTCALL, NULL},
    {"close", NATIVE_METHOD(close_queue), METH_O, NULL},
    {"collect", NATIVE_METHOD(collect), METH_NOARGS, NULL},
    {"drain", NATIVE_METHOD(drain), METH_NOARGS, NULL},
    {"hand_back", NATIVE_METHOD(hand_back), METH_VARARGS, NULL},
    {"has_started", NATIVE_METHOD(has_started), METH_O, NULL},
    {"help", NATIVE_METHOD(help), METH_VARARGS, NULL},
    {"is_draining", NATIVE_METHOD(is_draining), METH_NOARGS, NULL},
    {"open", NATIVE_METHOD(open_queue), METH_VARARGS, NULL},
    {"withdraw", NATIVE_METHOD(withdraw), METH_O, NULL},
    {"withdraw_all", NATIVE_METHOD(withdraw_all), METH_NOARGS, NULL},
    {0}};

PyType_Spec native_queue_spec = {.name = "meshvisor._native.Queue",
                                 .basicsize = sizeof(struct queue),
                                 .slots =
                                     (PyType_Slot[]){{Py_tp_new, NATIVE_SLOT(make_queue)},
                                                     {Py_tp_dealloc, NATIVE_SLOT(dealloc_queue)},
                                                     {Py_tp_methods, queue_methods},
                                                     {0}}};

/* Of an exception, it makes a task that has failed already. */
static PyObject *make_task(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *given = PyTuple_GetItem(args, 0);
    bool has_failed = given && PyExceptionInstance_Check(given);
    Py_ssize_t bytes = !given ? -1 : has_failed ? 0 : native_pack(given, NULL);
    struct task *task = bytes >= 0 ? (struct task *)PyType_GenericAlloc(type, 0) : NULL;

    (void)keywords;
    if (!task)
        return NULL;
    *(has_failed ? &task->outcome : &task->message) = Py_NewRef(given);
    task->bytes = (size_t)bytes;
    return &task->base;
}

static PyObject *get_outcome(struct task *task, void *unused)
{
    (void)unused;
    return Py_NewRef(task->outcome ? task->outcome : Py_None);
}

/* An exception's traceback may lead back to its task. A message holds only bytes. */
static int traverse_task(struct task *task, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(&task->base));
    Py_VISIT(task->outcome);
    return 0;
}

static void dealloc_task(struct task *task)
{
    PyObject_GC_UnTrack(task);
    Py_XDECREF(task->message);
    Py_XDECREF(task->outcome);
    native_free(&task->base);
}

static PyGetSetDef task_attributes[] = {{"outcome", (getter)get_outcome, NULL, NULL, NULL}, {0}};

PyType_Spec native_task_spec = {.name = "meshvisor._native.Task",
                                .basicsize = sizeof(struct task),
                                .flags = Py_TPFLAGS_HAVE_GC,
                                .slots =
                                    (PyType_Slot[]){{Py_tp_new, NATIVE_SLOT(make_task)},
                                                    {Py_tp_dealloc, NATIVE_SLOT(dealloc_task)},
                                                    {Py_tp_traverse, NATIVE_SLOT(traverse_task)},
                                                    {Py_tp_getset, task_attributes},
                                                    {0}}};
