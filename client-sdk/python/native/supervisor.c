/* A hold on a private supervisor. */
#include "client-sdk/python/native/native.h"

#include <sys/mman.h>

PyObject *native_prefer_daemon(PyObject *module, PyObject *args)
{
    static char kept[PATH_MAX];
    const char *path;

    (void)module;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    snprintf(kept, sizeof kept, "%s", path);
    mesh_private_prefer_daemon(kept);
    return Py_NewRef(Py_None);
}

/* A Python that was built for an old glibc, as conda's is, has no os.memfd_create. */
PyObject *native_memfd_create(PyObject *module, PyObject *args)
{
    const char *name;

    (void)module;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    int fd = memfd_create(name, MFD_CLOEXEC);
    return fd >= 0 ? PyLong_FromLong(fd) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *wrap(struct private_supervisor *supervisor)
{
    if (!supervisor)
        return PyErr_SetFromErrno(PyExc_OSError);

    PyObject *self = PyType_GenericAlloc(native_supervisor_type, 0);
    if (self)
        ((struct native_supervisor *)self)->supervisor = supervisor;
    else
        mesh_private_release(supervisor);
    return self;
}

PyObject *native_share(PyObject *module, PyObject *args)
{
    const char *folder;

    (void)module;
    return PyArg_ParseTuple(args, "y", &folder) ? wrap(mesh_private_share(folder)) : NULL;
}

static PyObject *make(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    const char *folder, *manifest, *executable;
    int enclosure;

    (void)type, (void)keywords;
    if (!PyArg_ParseTuple(args, "yyyi", &folder, &manifest, &executable, &enclosure))
        return NULL;
    return wrap(mesh_private_new((const char *[]){"--program", folder, "--manifest", manifest,
                                                  "--executable", executable, NULL},
                                 &enclosure, 1));
}

static PyObject *await_start(struct native_supervisor *self, PyObject *unused)
{
    char *why;

    (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    Meshpb__Status status = mesh_private_await(self->supervisor, CLOCK_NEVER, &why);
    PyEval_RestoreThread(thread);
    PyObject *outcome = status == MESHPB__STATUS__OK
                            ? Py_NewRef(Py_None)
                            : native_refusal((mesh_status)status, why ? why : "out of memory");
    free(why);
    return outcome;
}

static PyObject *open_handle(struct native_supervisor *self, PyObject *args)
{
    mesh_client *client;
    int limit_ms;

    if (!PyArg_ParseTuple(args, "i", &limit_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    mesh_status status = mesh_client_open_for_pool(&client, self->supervisor);
    PyEval_RestoreThread(thread);
    if (status == MESH_CALL_OK)
        mesh_client_limit_tasks(client, limit_ms);
    return native_wrap_client(client, status);
}

static PyObject *explain(struct native_supervisor *self, PyObject *args)
{
    unsigned long long id;

    if (!PyArg_ParseTuple(args, "K", &id))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    char *message = mesh_private_explain(self->supervisor, id);
    PyEval_RestoreThread(thread);
    PyObject *text = Py_BuildValue("y", message);
    free(message);
    return text;
}

static PyObject *stop(struct native_supervisor *self, PyObject *unused)
{
    (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    mesh_private_stop(self->supervisor);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static void dealloc(struct native_supervisor *self)
{
    PyThreadState *thread = PyEval_SaveThread();
    mesh_private_release(self->supervisor);
    PyEval_RestoreThread(thread);
    native_free(&self->base);
}

static PyMethodDef methods[] = {{"await_start", NATIVE_METHOD(await_start), METH_NOARGS, NULL},
                                {"explain", NATIVE_METHOD(explain), METH_VARARGS, NULL},
                                {"open", NATIVE_METHOD(open_handle), METH_VARARGS, NULL},
                                {"stop", NATIVE_METHOD(stop), METH_NOARGS, NULL},
                                {0}};

PyType_Spec native_supervisor_spec = {.name = "meshvisor._native.Supervisor",
                                      .basicsize = sizeof(struct native_supervisor),
                                      .slots =
                                          (PyType_Slot[]){{Py_tp_new, NATIVE_SLOT(make)},
                                                          {Py_tp_dealloc, NATIVE_SLOT(dealloc)},
                                                          {Py_tp_methods, methods},
                                                          {0}}};
