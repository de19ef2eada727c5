/* A worker whose task function is a Python callable. */
#include "client-sdk/python/native/native.h"

#include "worker-sdk/sdk.h"

#include <signal.h>

static PyObject *handler, *on_begin;
static bool is_for_pool;
static pid_t process;
static _Thread_local const mesh_worker_ctx *this_call;

/* The GIL has been held since `serve`, through any fork. From here on a task takes it. */
static void begin_process(void)
{
    if (process != getpid()) {
        /* Both here, since the handlers that run after a fork undo what those before it did. */
        PyOS_BeforeFork();
        PyOS_AfterFork_Child();
    }
    process = getpid();
    PyObject *result = PyObject_CallNoArgs(on_begin);
    if (!result) {
        if (!PyErr_ExceptionMatches(PyExc_SystemExit)) /* on which printing would finalize */
            PyErr_Print();
        _exit(EXIT_FAILURE);
    }
    Py_DECREF(result);
    PyEval_SaveThread();
}

static void tell_stack(void)
{
    sigset_t wanted;

    sigemptyset(&wanted);
    sigaddset(&wanted, NATIVE_TRACEBACK_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
    raise(NATIVE_TRACEBACK_SIGNAL);
}

static PyObject *call_handler(mesh_view request)
{
    const uint8_t *bytes = mesh_view_len(request) > 0 ? mesh_view_ptr(request) : (uint8_t *)"";

    if (!is_for_pool)
        return PyObject_CallFunction(handler, "y#", bytes, (Py_ssize_t)mesh_view_len(request));

    PyObject *message = native_unpack(bytes, mesh_view_len(request));
    PyObject *answer = message ? PyObject_CallObject(handler, message) : NULL;
    Py_XDECREF(message);
    return answer;
}

/* A str is why the call failed. Returns the task's result. */
static uint32_t respond(const mesh_worker_ctx *ctx, PyObject *answer)
{
    Py_ssize_t (*pack)(PyObject *, uint8_t *) = is_for_pool ? native_pack : native_pack_part;
    mesh_view response = mesh_ctx_response(ctx);
    const char *why = PyUnicode_Check(answer) ? PyUnicode_AsUTF8AndSize(answer, NULL) : NULL;
    Py_ssize_t size = why || PyErr_Occurred() ? -1 : pack(answer, NULL);

    if (why) {
        mesh_ctx_fail(ctx, "%s", why);
    } else if (size > (Py_ssize_t)mesh_view_len(response)) {
        mesh_ctx_fail(ctx, "the result takes %zd bytes, and the limit is %u%s", size,
                      mesh_view_len(response), is_for_pool ? "" : " (response_bytes)");
        return MESH_CALL_TOO_LARGE;
    } else if (size >= 0 && pack(answer, mesh_view_ptr(response)) >= 0) {
        mesh_ctx_respond(ctx, (uint32_t)size);
    }
    return MESH_R_NONE;
}

/*
 * Python deletes a thread's state, and its threading.local values, when the outermost Ensure is
 * released. So the first never is.
 */
static PyGILState_STATE take_gil(void)
{
    static _Thread_local bool has_state;

    if (!has_state) {
        has_state = true;
        PyGILState_Ensure();
        PyEval_SaveThread();
    }
    return PyGILState_Ensure();
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;

    PyGILState_STATE gil = take_gil();
    this_call = ctx;
    PyObject *answer = call_handler(mesh_ctx_request(ctx));
    this_call = NULL;
    /* A child that the task forked has the page too, and must not answer. */
    if (getpid() != process)
        _exit(EXIT_SUCCESS);
    uint32_t result = answer ? respond(ctx, answer) : MESH_R_NONE;
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        mesh_ctx_fail(ctx, "the worker has no memory for the call");
        PyErr_Clear();
    } else if (PyErr_Occurred()) {
        mesh_ctx_fail(ctx, "the worker could not take the call; its output says why");
        PyErr_WriteUnraisable(handler);
    }
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return result;
}

PyObject *native_serve(PyObject *module, PyObject *args)
{
    int for_pool;

    (void)module;
    /* The arguments last for good, since this does not return. */
    if (!PyArg_ParseTuple(args, "OOp", &handler, &on_begin, &for_pool))
        return NULL;
    is_for_pool = for_pool;
    process = getpid();
    mesh_sdk.interpreter = (struct interpreter){begin_process, tell_stack};
    mesh_worker_run(&(mesh_worker_program){.task = task});
}

PyObject *native_emit(PyObject *module, PyObject *piece)
{
    const char *bytes = PyBytes_AsString(piece);

    (void)module;
    if (!bytes)
        return NULL;
    if (!this_call || getpid() != process)
        return Py_NewRef(Py_False);

    size_t len = (size_t)PyBytes_Size(piece);
    PyThreadState *thread = PyEval_SaveThread();
    bool is_sent = mesh_ctx_emit(this_call, bytes, len);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_sent);
}

PyObject *native_getenv(PyObject *module, PyObject *args)
{
    const char *name;

    (void)module;
    return PyArg_ParseTuple(args, "y", &name) ? Py_BuildValue("y", getenv(name)) : NULL;
}
