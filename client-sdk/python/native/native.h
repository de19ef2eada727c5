/*
 * meshvisor._native, on CPython's stable ABI. _native.pyi says what each part does for Python.
 *
 * A *verdict* is the tuple of arguments for _errors.error_for, and so starts with an int.
 *
 * A *message* is what a pool sends either way: a tuple of parts. The first two arrive as bytes, and
 * the others, which are large buffers, as bytearrays. To be sent, a part is a contiguous buffer, or
 * a list of bytes that are to be joined. On a page, each is its length in 32 bits and its bytes.
 */
#ifndef NATIVE_NATIVE_H
#define NATIVE_NATIVE_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "client-sdk/unexported.h"

#include <stdio.h>
#include <stdlib.h>

/* Python's tables take every function as another type. */
#define NATIVE_SLOT(function)   (__extension__(void *)(function))
#define NATIVE_METHOD(function) ((PyCFunction)(void (*)(void))(function))

enum {
    NATIVE_SLICE_MS = 50, /* Python runs signal handlers only between our waits */
    NATIVE_LARGE_BUFFER = 64 * 1024,
    NATIVE_SLICE_BYTES = 256 * 1024, /* that an event loop copies at a time */
};

/* A worker that is dying raises it, to have faulthandler write where Python was. */
#define NATIVE_TRACEBACK_SIGNAL (SIGRTMAX - 2)

/* module.c */
extern PyTypeObject *native_handle_type, *native_response_type, *native_supervisor_type,
    *native_task_type;
PyObject *native_verdict(const mesh_reply *reply);
PyObject *native_refusal(mesh_status status, const char *message);
void native_free(PyObject *self); /* the end of a dealloc */

/* handle.c */
extern PyType_Spec native_handle_spec;
PyObject *native_open(PyObject *module, PyObject *args);
PyObject *native_wrap_client(mesh_client *client, mesh_status status); /* just after an open */
bool native_is_open(PyObject *handle); /* if not, with an exception */

/* response.c */
extern PyType_Spec native_response_spec;
PyObject *native_wrap_response(PyObject *handle, const mesh_reply *reply);

/* supervisor.c */
extern PyType_Spec native_supervisor_spec;
struct native_supervisor {
    PyObject base;
    struct private_supervisor *supervisor;
};
PyObject *native_share(PyObject *module, PyObject *args);
PyObject *native_memfd_create(PyObject *module, PyObject *args);
PyObject *native_prefer_daemon(PyObject *module, PyObject *args);

/* queue.c */
extern PyType_Spec native_queue_spec, native_task_spec;

/* serve.c */
PyObject *native_serve(PyObject *module, PyObject *args);
PyObject *native_emit(PyObject *module, PyObject *piece);
PyObject *native_getenv(PyObject *module, PyObject *args);

/* message.c. None of these runs Python code, or lets another thread run. */

/* These two write to `out` unless it is NULL, and return the size; or -1, with an exception. */
Py_ssize_t native_pack(PyObject *message, uint8_t *out);
Py_ssize_t native_pack_part(PyObject *part, uint8_t *out);

/* The bytes may be anything. NULL, with an exception, if they are no message. */
PyObject *native_unpack(const uint8_t *bytes, size_t len);

PyObject *native_to_bytes(PyObject *module, PyObject *message);
PyObject *native_from_bytes(PyObject *module, PyObject *bytes);
PyObject *native_is_simple(PyObject *module, PyObject *value);

#endif
