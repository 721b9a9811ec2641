/* Reads rows of plain numerals, and stops before the first row that holds anything else. */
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
