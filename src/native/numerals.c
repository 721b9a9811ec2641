/* Reads plain numerals: one by itself, or rows of them up to the first that holds anything else. */
#include "numerals.h"

/* Where the next line starts, or NULL. Without a delimiter, blanks part the cells. */
INLINE const char *read_row(const char *at, const char *end, const Power *powers, char delimiter,
                            double *values, Column *cells, Py_ssize_t width) {
    for (Py_ssize_t i = 0; i < width; i++) {
        while (is_blank(*at) && *at != delimiter) at++;
        if (!(at = read_numeral(at, end, powers, delimiter, &values[i], &cells[i]))) return NULL;
        const char *after = at;
        while (is_blank(*at) && *at != delimiter) at++;
        if (i + 1 < width && (delimiter ? *at++ != delimiter : at == after)) return NULL;
    }
    at += *at == '\r';
    return *at == '\n' ? at + 1 : NULL;
}

PyObject *read_rows(PyObject *module, PyObject *arguments) {
    Py_buffer text, values, columns;
    Py_ssize_t powers_size, rows = 0;
    const char *powers;
    char delimiter;
    if (!PyArg_ParseTuple(arguments, "y*cy#w*w*", &text, &delimiter, &powers, &powers_size, &values,
                          &columns))
        return NULL;
    const char *start = text.buf, *end = start + text.len, *at = start, *next;
    Py_ssize_t width = columns.len / sizeof(Column);
    Column *cells = PyMem_Malloc(columns.len), *seen = columns.buf;
    int usable =
        cells && width && powers_size == POWERS * sizeof(Power) && text.len && end[-1] == '\n';
    if (usable) {
        Py_BEGIN_ALLOW_THREADS
        for (; at < end && rows < values.len / width / (Py_ssize_t)sizeof(double);
             rows++, at = next) {
            double *row = (double *)values.buf + rows * width;
            if (!(next = read_row(at, end, (const Power *)powers, delimiter, row, cells, width)))
                break;
            for (Py_ssize_t i = 0; i < width; i++) {
                if (cells[i].digits > seen[i].digits) seen[i].digits = cells[i].digits;
                seen[i].marks |= cells[i].marks;
            }
        }
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(cells);
    PyBuffer_Release(&text);
    PyBuffer_Release(&values);
    PyBuffer_Release(&columns);
    if (!usable)
        return PyErr_Format(PyExc_ValueError, "it takes whole lines and at least one column");
    return Py_BuildValue("nn", rows, (Py_ssize_t)(at - start));
}

PyObject *parse_numeral(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3 || !PyBytes_Check(arguments[0]) ||
        PyBytes_Size(arguments[0]) != POWERS * sizeof(Power))
        return PyErr_Format(PyExc_ValueError, "it takes the powers, a parser and a numeral");
    const Power *powers = (const Power *)PyBytes_AsString(arguments[0]);
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(arguments[2], &size); /* it ends in a zero byte */
    if (!text) return NULL;
    double value;
    Column column;
    if (read_numeral(text, text + size, powers, 0, &value, &column) != text + size)
        return PyObject_CallFunctionObjArgs(arguments[1], arguments[2], NULL);
    return column.marks & FRACTION ? PyFloat_FromDouble(value) : PyLong_FromDouble(value);
}
