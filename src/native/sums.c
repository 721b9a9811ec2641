/* The two passes of `reprokit.job.sum` over float64. `job/sums.py` has the method. */
#include "native.h"

/* Without their signs, floats are ordered as their bits are, with NaN above all. */
VECTORISED static double largest_of(const double *values, size_t count) {
    int64_t top = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t size = bits_of(values[i]) & INT64_MAX;
        top = size > top ? size : top;
    }
    return double_of(top);
}

VECTORISED static void count_steps(const double *values, size_t count, double coarse, double fine,
                                   int64_t steps[2]) {
    int64_t high = 0, low = 0;
    for (size_t i = 0; i < count; i++) {
        double rounded = values[i] + coarse;
        high += bits_of(rounded) - bits_of(coarse);
        low += bits_of(values[i] - (rounded - (coarse + fine))) - bits_of(fine);
    }
    steps[0] = high;
    steps[1] = low;
}

PyObject *largest(PyObject *module, PyObject *arguments) {
    Py_buffer values;
    double found;
    if (!PyArg_ParseTuple(arguments, "y*", &values)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    found = largest_of(values.buf, values.len / sizeof(double));
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values);
    return PyFloat_FromDouble(found);
}

PyObject *on_grid(PyObject *module, PyObject *arguments) {
    Py_buffer values;
    double coarse, fine;
    int64_t steps[2];
    if (!PyArg_ParseTuple(arguments, "y*dd", &values, &coarse, &fine)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    count_steps(values.buf, values.len / sizeof(double), coarse, fine, steps);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values);
    return Py_BuildValue("LL", (long long)steps[0], (long long)steps[1]);
}
