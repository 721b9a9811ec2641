/* Undoes HDF5's shuffle filter, which stores all first bytes, then all second bytes, and so on. */
#include "native.h"

INLINE void interleave(const uint8_t *restrict planes, uint8_t *restrict values, size_t count,
                       size_t width) {
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            values[i * width + byte] = planes[byte * count + i];
}

/* The compiler vectorises it only for a width that it knows. */
VECTORISED static void unshuffled(const uint8_t *planes, uint8_t *values, size_t count,
                                  size_t width) {
    switch (width) {
        case 2: interleave(planes, values, count, 2); break;
        case 4: interleave(planes, values, count, 4); break;
        case 8: interleave(planes, values, count, 8); break;
        default: interleave(planes, values, count, width);
    }
}

PyObject *unshuffle(PyObject *module, PyObject *arguments) {
    Py_buffer planes, values;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*w*n", &planes, &values, &width)) return NULL;
    int fits = width > 0 && planes.len == values.len && planes.len % width == 0;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        unshuffled(planes.buf, values.buf, planes.len / width, width);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&planes);
    PyBuffer_Release(&values);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the sizes do not fit");
}
