/* A pool's messages, to and from the bytes of a page. */
#include "client-sdk/python/native/native.h"

#include <sys/mman.h>

enum {
    LEADING_PARTS = 2,
    HUGE_PAGE_BYTES = 2 * 1024 * 1024,
    MOST_SIMPLE_ITEMS = 64,
    LONGEST_SIMPLE_TEXT = 4096,
};

static Py_ssize_t pack_buffer(PyObject *buffer, uint8_t *out)
{
    Py_buffer view;

    /* Any other kind might run Python code. */
    if (!PyBytes_CheckExact(buffer) && !PyMemoryView_Check(buffer)) {
        PyErr_SetString(PyExc_TypeError, "a part must be bytes or a memoryview");
        return -1;
    }
    if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) < 0)
        return -1;
    Py_ssize_t len = view.len;
    if (out && len > 0)
        memcpy(out, view.buf, (size_t)len);
    PyBuffer_Release(&view);
    return len;
}

Py_ssize_t native_pack_part(PyObject *part, uint8_t *out)
{
    Py_ssize_t size = 0;

    if (!PyList_CheckExact(part))
        return pack_buffer(part, out);
    for (Py_ssize_t i = 0; i < PyList_Size(part); i++) {
        Py_ssize_t len = pack_buffer(PyList_GetItem(part, i), out ? out + size : NULL);

        if (len < 0)
            return -1;
        size += len;
    }
    return size;
}

Py_ssize_t native_pack(PyObject *message, uint8_t *out)
{
    Py_ssize_t count = PyTuple_Size(message), size = 0;

    for (Py_ssize_t i = 0; i < count; i++) {
        uint8_t *head = out ? out + size : NULL;
        Py_ssize_t len =
            native_pack_part(PyTuple_GetItem(message, i), head ? head + sizeof(uint32_t) : NULL);

        if (len < 0)
            return -1;
        if (head)
            memcpy(head, &(uint32_t){(uint32_t)len}, sizeof(uint32_t));
        size += (Py_ssize_t)sizeof(uint32_t) + len;
    }
    return count < 0 ? -1 : size;
}

/* Most of the time of copying into fresh memory goes on page faults. */
static PyObject *copy_buffer(const uint8_t *bytes, size_t len)
{
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)len);
    char *room = copy ? PyByteArray_AsString(copy) : NULL;

    if (!room)
        return NULL;
    size_t before = -(uintptr_t)room % HUGE_PAGE_BYTES;
    if (len >= before + HUGE_PAGE_BYTES)
        madvise(room + before, (len - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    memcpy(room, bytes, len);
    return copy;
}

/* The length of the part at *at, which then moves to its bytes; or -1 if it does not fit. */
static Py_ssize_t next_part(const uint8_t *bytes, size_t size, size_t *at)
{
    uint32_t len;

    if (size - *at < sizeof len)
        return -1;
    memcpy(&len, bytes + *at, sizeof len);
    *at += sizeof len;
    return len <= size - *at ? (Py_ssize_t)len : -1;
}

/* Small buffers are refused, or a few bytes could make us allocate many. */
static Py_ssize_t count_parts(const uint8_t *bytes, size_t size)
{
    Py_ssize_t count = 0;

    for (size_t at = 0; at < size || count < LEADING_PARTS; count++) {
        Py_ssize_t len = next_part(bytes, size, &at);

        if (len < (count < LEADING_PARTS ? 0 : NATIVE_LARGE_BUFFER))
            return -1;
        at += (size_t)len;
    }
    return count;
}

static PyObject *unpack(const uint8_t *bytes, size_t size)
{
    Py_ssize_t count = count_parts(bytes, size);
    PyObject *message = count > 0 ? PyTuple_New(count) : NULL;
    size_t at = 0;

    for (Py_ssize_t i = 0; message && i < count; i++) {
        Py_ssize_t len = next_part(bytes, size, &at);
        PyObject *part = len < 0             ? NULL
                         : i < LEADING_PARTS ? PyBytes_FromStringAndSize((char *)bytes + at, len)
                                             : copy_buffer(bytes + at, (size_t)len);

        if (!part || PyTuple_SetItem(message, i, part) < 0)
            Py_CLEAR(message);
        at += (size_t)len;
    }
    if (!message && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the message is damaged");
    return message;
}

PyObject *native_unpack(const uint8_t *bytes, size_t len)
{
    int collects = PyGC_Disable(); /* which would run finalizers */
    PyObject *message = unpack(bytes, len);

    if (collects)
        PyGC_Enable();
    return message;
}

PyObject *native_to_bytes(PyObject *module, PyObject *message)
{
    Py_ssize_t size = native_pack(message, NULL);
    PyObject *bytes = size < 0 ? NULL : PyBytes_FromStringAndSize(NULL, size);

    (void)module;
    if (bytes && native_pack(message, (uint8_t *)PyBytes_AsString(bytes)) < 0)
        Py_CLEAR(bytes);
    return bytes;
}

PyObject *native_from_bytes(PyObject *module, PyObject *bytes)
{
    const char *start = PyBytes_AsString(bytes);

    (void)module;
    return start ? native_unpack((const uint8_t *)start, (size_t)PyBytes_Size(bytes)) : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than `budget` */
static bool is_simple(PyObject *value, int *budget)
{
    bool is_tuple = PyTuple_CheckExact(value), simple = true;
    PyObject *key, *item;

    if (--*budget < 0)
        return false;
    if (is_tuple || PyList_CheckExact(value)) {
        for (Py_ssize_t i = 0; simple && i < Py_SIZE(value); i++)
            simple = is_simple((is_tuple ? PyTuple_GetItem : PyList_GetItem)(value, i), budget);
        return simple;
    }
    if (PyDict_CheckExact(value)) {
        for (Py_ssize_t at = 0; simple && PyDict_Next(value, &at, &key, &item);)
            simple = is_simple(key, budget) && is_simple(item, budget);
        return simple;
    }
    if (PyUnicode_CheckExact(value) || PyBytes_CheckExact(value))
        return PyObject_Length(value) <= LONGEST_SIMPLE_TEXT;
    return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
           PyFloat_CheckExact(value);
}

PyObject *native_is_simple(PyObject *module, PyObject *value)
{
    (void)module;
    return PyBool_FromLong(is_simple(value, &(int){MOST_SIMPLE_ITEMS}));
}
