#include "client-sdk/python/native/native.h"

#include <signal.h>

PyTypeObject *native_handle_type, *native_response_type, *native_supervisor_type, *native_task_type;

PyObject *native_verdict(const mesh_reply *reply)
{
    return Py_BuildValue("(iyOiKIs)", (int)reply->status, reply->message,
                         reply->started ? Py_True : Py_False, reply->signal,
                         (unsigned long long)reply->crash_id, reply->result,
                         reply->cause ? reply->cause : "");
}

PyObject *native_refusal(mesh_status status, const char *message)
{
    return native_verdict(&(mesh_reply){.status = status, .message = message});
}

void native_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    (PyType_IS_GC(type) ? PyObject_GC_Del : PyObject_Free)(self);
    Py_DECREF((PyObject *)type);
}

/* The module keeps it alive. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    bool is_added = type && PyModule_AddType(module, type) == 0;

    Py_XDECREF((PyObject *)type);
    return is_added ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {{"emit", native_emit, METH_O, NULL},
                                      {"from_bytes", native_from_bytes, METH_O, NULL},
                                      {"getenv", native_getenv, METH_VARARGS, NULL},
                                      {"is_simple", native_is_simple, METH_O, NULL},
                                      {"memfd_create", native_memfd_create, METH_VARARGS, NULL},
                                      {"open", native_open, METH_VARARGS, NULL},
                                      {"prefer_daemon", native_prefer_daemon, METH_VARARGS, NULL},
                                      {"serve", native_serve, METH_VARARGS, NULL},
                                      {"share", native_share, METH_VARARGS, NULL},
                                      {"to_bytes", native_to_bytes, METH_O, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "meshvisor._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);

    if (module && (native_handle_type = add_type(module, &native_handle_spec)) &&
        (native_response_type = add_type(module, &native_response_spec)) &&
        (native_supervisor_type = add_type(module, &native_supervisor_spec)) &&
        (native_task_type = add_type(module, &native_task_spec)) &&
        add_type(module, &native_queue_spec) &&
        PyModule_AddIntConstant(module, "MAX_CALLS", MESH_CLIENT_MAX_CALLS) == 0 &&
        PyModule_AddIntConstant(module, "LARGE_BUFFER", NATIVE_LARGE_BUFFER) == 0 &&
        PyModule_AddIntConstant(module, "SLICE_BYTES", NATIVE_SLICE_BYTES) == 0 &&
        PyModule_AddIntConstant(module, "TRACEBACK_SIGNAL", NATIVE_TRACEBACK_SIGNAL) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
