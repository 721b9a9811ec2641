/* What the parts of the extension share. Each function has a NumPy twin that gives the same bits. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

/* Compiled twice, and chosen when the extension loads. Arm's vectors need no choice. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

/* AVX-512 has maxima of 64-bit integers. Older compilers cannot choose it by this name. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
#define WIDELY_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define WIDELY_VECTORISED VECTORISED
#endif

/* Inlined, so that it is compiled for the instructions of its caller. */
#define INLINE static inline __attribute__((always_inline))

INLINE int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE double double_of(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PyObject *largest(PyObject *module, PyObject *arguments);
PyObject *on_grid(PyObject *module, PyObject *arguments);
PyObject *measure(PyObject *module, PyObject *arguments);
PyObject *unshuffle(PyObject *module, PyObject *arguments);
PyObject *read_rows(PyObject *module, PyObject *arguments);
PyObject *parse_numeral(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *scan_lines(PyObject *module, PyObject *arguments);
