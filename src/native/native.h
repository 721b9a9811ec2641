/* What the parts of the extension share. Each function has a NumPy twin that gives the same bits. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <string.h>

/* Compiled twice, and chosen when the extension loads. Arm's vectors need no choice. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

static inline int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_of(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PyObject *largest(PyObject *module, PyObject *arguments);
PyObject *on_grid(PyObject *module, PyObject *arguments);
