/* The table of the extension. `core/_native.pyi` says what each function does. */
#include "native.h"

static PyMethodDef functions[] = {
    {"largest", largest, METH_VARARGS, NULL},
    {"on_grid", on_grid, METH_VARARGS, NULL},
    {"measure", measure, METH_VARARGS, NULL},
    {"unshuffle", unshuffle, METH_VARARGS, NULL},
    {"read_rows", read_rows, METH_VARARGS, NULL},
    {"parse_numeral", (PyCFunction)(void (*)(void))parse_numeral, METH_FASTCALL, NULL},
    {"scan_lines", scan_lines, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&module); }
