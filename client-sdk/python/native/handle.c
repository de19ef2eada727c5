/* A mesh_client. Python lends each to one thread at a time, so they are used without the GIL. */
#include "client-sdk/python/native/native.h"

#include <string.h>
#include <sys/param.h>

/* A request that is copied to the client's reserved room ahead of its call. */
struct staged {
    const void *request;
    uint8_t *room; /* or NULL */
    size_t len, copied;
};

struct handle {
    PyObject base;
    mesh_client *client; /* NULL once it is closed */
    struct staged staged;
};

/* What run and submit are given. */
struct order {
    long long op; /* -1 for a request */
    unsigned arg;
    Py_buffer data;
    int timeout_ms;
};

PyObject *native_wrap_client(mesh_client *client, mesh_status status)
{
    if (status != MESH_CALL_OK)
        return native_refusal(status, mesh_client_open_error());

    struct handle *handle = (struct handle *)PyType_GenericAlloc(native_handle_type, 0);
    if (handle)
        handle->client = client;
    else
        mesh_client_close(client);
    return (PyObject *)handle;
}

PyObject *native_open(PyObject *module, PyObject *args)
{
    const char *socket, *name;
    mesh_client *client;
    Py_ssize_t unused;
    int timeout_ms;

    (void)module;
    if (!PyArg_ParseTuple(args, "z#yi", &socket, &unused, &name, &timeout_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    mesh_status status = mesh_client_open_within(&client, socket, name, timeout_ms);
    PyEval_RestoreThread(thread);
    return native_wrap_client(client, status);
}

static bool is_open(const struct handle *handle)
{
    if (!handle->client)
        PyErr_SetString(PyExc_ValueError, "the client is closed");
    return handle->client != NULL;
}

bool native_is_open(PyObject *handle)
{
    return is_open((const struct handle *)handle);
}

static bool take_order(const struct handle *handle, PyObject *args, struct order *order)
{
    return is_open(handle) && PyArg_ParseTuple(args, "LIy*i", &order->op, &order->arg, &order->data,
                                               &order->timeout_ms);
}

/* Where the library should take a request from. Its room serves one call. */
static const void *take_request(struct handle *handle, const Py_buffer *data)
{
    const struct staged staged = handle->staged;

    if (!staged.room || staged.request != data->buf || staged.copied != (size_t)data->len ||
        staged.copied != staged.len)
        return data->buf;
    handle->staged = (struct staged){0};
    return staged.room;
}

static uint64_t send_order(struct handle *handle, const struct order *order)
{
    mesh_client *client = handle->client;

    if (order->op >= 0)
        return mesh_client_submit_task(client, (uint32_t)order->op, order->arg, order->timeout_ms);
    return mesh_client_submit_call(client, order->arg, take_request(handle, &order->data),
                                   (size_t)order->data.len, order->timeout_ms);
}

static PyObject *response_of(const mesh_reply *reply)
{
    return PyBytes_FromStringAndSize((const char *)reply->data, (Py_ssize_t)reply->len);
}

static PyObject *outcome_of(const mesh_reply *reply)
{
    return reply->status == MESH_CALL_OK ? response_of(reply) : native_verdict(reply);
}

/* NULL if a signal's handler raised an exception. */
static const mesh_reply *await_reply(mesh_client *client)
{
    const mesh_reply *reply = NULL;

    while (!reply && PyErr_CheckSignals() == 0) {
        PyThreadState *thread = PyEval_SaveThread();

        reply = mesh_client_next(client, NATIVE_SLICE_MS);
        PyEval_RestoreThread(thread);
    }
    return reply;
}

static PyObject *run(struct handle *handle, PyObject *args)
{
    struct order order;

    if (!take_order(handle, args, &order))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t id = send_order(handle, &order);
    const mesh_reply *reply = mesh_client_next(handle->client, NATIVE_SLICE_MS);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&order.data);
    if (!reply && !(reply = await_reply(handle->client))) {
        mesh_client_cancel(handle->client, id);
        return NULL;
    }

    PyObject *outcome = reply->status != MESH_CALL_OK ? native_verdict(reply)
                        : order.op < 0                ? response_of(reply)
                                                      : PyLong_FromUnsignedLong(reply->result);
    if (reply->len > NATIVE_LARGE_BUFFER) /* an idle handle would keep its copy for ever */
        mesh_client_next(handle->client, 0);
    return outcome;
}

static PyObject *submit(struct handle *handle, PyObject *args)
{
    struct order order;

    if (!take_order(handle, args, &order))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t id = send_order(handle, &order);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&order.data);
    return PyLong_FromUnsignedLongLong(id);
}

static PyObject *submit_stream(struct handle *handle, PyObject *args)
{
    struct order order;

    if (!is_open(handle) ||
        !PyArg_ParseTuple(args, "Iy*i", &order.arg, &order.data, &order.timeout_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t id =
        mesh_client_submit_stream(handle->client, order.arg, take_request(handle, &order.data),
                                  (size_t)order.data.len, order.timeout_ms);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&order.data);
    return PyLong_FromUnsignedLongLong(id);
}

static PyObject *wait_for_next(struct handle *handle, PyObject *unused)
{
    const mesh_reply *reply = is_open(handle) ? await_reply(handle->client) : NULL;

    (void)unused;
    return reply ? Py_BuildValue("(NN)", PyBool_FromLong(reply->more), outcome_of(reply)) : NULL;
}

static PyObject *outcome_for_loop(struct handle *handle, const mesh_reply *reply)
{
    if (reply->status != MESH_CALL_OK || reply->len <= NATIVE_LARGE_BUFFER)
        return outcome_of(reply);
    if (!reply->more)
        mesh_client_keep_reply(handle->client);
    return native_wrap_response(&handle->base, reply);
}

static PyObject *next(struct handle *handle, PyObject *unused)
{
    (void)unused;
    if (!is_open(handle))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const mesh_reply *reply = mesh_client_next(handle->client, 0);
    PyEval_RestoreThread(thread);
    if (!reply)
        return Py_NewRef(Py_None);
    return Py_BuildValue("(KINN)", (unsigned long long)reply->id, reply->result,
                         outcome_for_loop(handle, reply), PyBool_FromLong(reply->more));
}

static void begin_staging(struct handle *handle, const Py_buffer *data)
{
    size_t len = (size_t)data->len;

    handle->staged = (struct staged){.request = data->buf, .len = len};
    if (len > mesh_client_request_limit(handle->client)) /* it will be refused uncopied */
        return;
    PyThreadState *thread = PyEval_SaveThread();
    handle->staged.room = mesh_client_reserve(handle->client, len);
    PyEval_RestoreThread(thread);
}

static PyObject *stage_slice(struct handle *handle, PyObject *args)
{
    struct staged *staged = &handle->staged;
    Py_buffer data;
    Py_ssize_t start;

    if (!is_open(handle) || !PyArg_ParseTuple(args, "y*n", &data, &start))
        return NULL;
    if (start == 0)
        begin_staging(handle, &data);
    bool has_room = staged->room && (size_t)data.len == staged->len;
    if (has_room) {
        size_t len = MIN(staged->len - staged->copied, (size_t)NATIVE_SLICE_BYTES);

        memcpy(staged->room + staged->copied, (const uint8_t *)data.buf + staged->copied, len);
        staged->copied += len;
    }
    PyBuffer_Release(&data);
    return PyBool_FromLong(has_room);
}

static PyObject *unstage(struct handle *handle, PyObject *unused)
{
    (void)unused;
    handle->staged = (struct staged){0};
    if (handle->client)
        mesh_client_unreserve(handle->client);
    return Py_NewRef(Py_None);
}

static PyObject *is_queued(struct handle *handle, PyObject *args)
{
    unsigned long long id;

    if (!PyArg_ParseTuple(args, "K", &id))
        return NULL;
    return PyBool_FromLong(handle->client && mesh_client_is_queued(handle->client, id));
}

static PyObject *cancel(struct handle *handle, PyObject *args)
{
    unsigned long long id;

    if (!is_open(handle) || !PyArg_ParseTuple(args, "K", &id))
        return NULL;
    mesh_client_cancel(handle->client, id);
    return Py_NewRef(Py_None);
}

static PyObject *descriptor(struct handle *handle, PyObject *unused)
{
    (void)unused;
    if (!is_open(handle))
        return NULL;
    mesh_client_copy_in_steps(handle->client);
    int fd = mesh_client_fd(handle->client);
    return fd >= 0 ? PyLong_FromLong(fd) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *socket_path(struct handle *handle, PyObject *unused)
{
    (void)unused;
    return is_open(handle) ? PyBytes_FromString(mesh_client_socket(handle->client)) : NULL;
}

static PyObject *is_closed(struct handle *handle, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(!handle->client);
}

static void close_client(struct handle *handle)
{
    mesh_client *client = handle->client;

    handle->client = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    mesh_client_close(client);
    PyEval_RestoreThread(thread);
}

static PyObject *close_handle(struct handle *handle, PyObject *unused)
{
    (void)unused;
    close_client(handle);
    return Py_NewRef(Py_None);
}

static void dealloc(struct handle *handle)
{
    if (handle->client)
        close_client(handle);
    native_free(&handle->base);
}

static PyMethodDef methods[] = {{"cancel", NATIVE_METHOD(cancel), METH_VARARGS, NULL},
                                {"close", NATIVE_METHOD(close_handle), METH_NOARGS, NULL},
                                {"fileno", NATIVE_METHOD(descriptor), METH_NOARGS, NULL},
                                {"is_closed", NATIVE_METHOD(is_closed), METH_NOARGS, NULL},
                                {"is_queued", NATIVE_METHOD(is_queued), METH_VARARGS, NULL},
                                {"next", NATIVE_METHOD(next), METH_NOARGS, NULL},
                                {"run", NATIVE_METHOD(run), METH_VARARGS, NULL},
                                {"socket", NATIVE_METHOD(socket_path), METH_NOARGS, NULL},
                                {"stage_slice", NATIVE_METHOD(stage_slice), METH_VARARGS, NULL},
                                {"submit", NATIVE_METHOD(submit), METH_VARARGS, NULL},
                                {"submit_stream", NATIVE_METHOD(submit_stream), METH_VARARGS, NULL},
                                {"unstage", NATIVE_METHOD(unstage), METH_NOARGS, NULL},
                                {"wait", NATIVE_METHOD(wait_for_next), METH_NOARGS, NULL},
                                {0}};

PyType_Spec native_handle_spec = {
    .name = "meshvisor._native.Handle",
    .basicsize = sizeof(struct handle),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, NATIVE_SLOT(dealloc)}, {Py_tp_methods, methods}, {0}}};
