/* A large response that is still in its handle's memory, and becomes bytes a slice at a time. */
#include "client-sdk/python/native/native.h"

#include <string.h>
#include <sys/param.h>

struct response {
    PyObject base;
    PyObject *handle;
    PyObject *bytes; /* nobody else sees it until it is whole */
    const uint8_t *data;
    size_t len, copied;
};

static void dealloc(struct response *response)
{
    Py_XDECREF(response->bytes);
    Py_XDECREF(response->handle);
    native_free(&response->base);
}

PyObject *native_wrap_response(PyObject *handle, const mesh_reply *reply)
{
    struct response *response = (struct response *)PyType_GenericAlloc(native_response_type, 0);

    if (!response)
        return NULL;
    response->handle = Py_NewRef(handle);
    response->data = reply->data;
    response->len = reply->len;
    return &response->base;
}

static PyObject *length(struct response *response, PyObject *unused)
{
    (void)unused;
    return PyLong_FromSize_t(response->len);
}

static PyObject *copy_slice(struct response *response, PyObject *unused)
{
    size_t len = MIN(response->len - response->copied, (size_t)NATIVE_SLICE_BYTES);

    (void)unused;
    if (!native_is_open(response->handle))
        return NULL;
    if (!response->bytes &&
        !(response->bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)response->len)))
        return NULL;
    memcpy(PyBytes_AsString(response->bytes) + response->copied, response->data + response->copied,
           len);
    response->copied += len;
    return Py_NewRef(response->copied == response->len ? response->bytes : Py_None);
}

static PyMethodDef methods[] = {{"copy_slice", NATIVE_METHOD(copy_slice), METH_NOARGS, NULL},
                                {"length", NATIVE_METHOD(length), METH_NOARGS, NULL},
                                {0}};

PyType_Spec native_response_spec = {
    .name = "meshvisor._native.Response",
    .basicsize = sizeof(struct response),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, NATIVE_SLOT(dealloc)}, {Py_tp_methods, methods}, {0}}};
