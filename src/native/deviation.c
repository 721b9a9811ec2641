/* The fused kernel for float32 and float64. `core/kernel.py` says what each figure means.
 *
 * An array is taken in strips that stay in the first cache. The loops over a strip have no
 * branches, so that they vectorise; what is rare (NaN, a new worst value) is done apart.
 */
#include "native.h"

#define STRIP 256 /* `LANES` in core/distance.py: element i adds its square to lane i % STRIP */
#define WORST_KEPT 5
#define BINS 3159
#define FEW_BINS 8
#define INFINITE 0x7FF0000000000000

typedef struct {
    double atol, rtol, excused; /* `excused` is the absolute error that `scaled` allows */
    uint64_t ulp;
    int bitwise;
    const double *edges; /* the upper edge of each bin */
    const int16_t *first_bins; /* for each half of a binade */
} Rules;

typedef struct {
    int64_t index, fails;
    double error;
} Sample;

/* What is handed back, followed by `samples` of `Sample` and then by the counts of the bins. */
typedef struct {
    int64_t differing, mismatches;
    double max_abs, max_rel, scale, max_unexcused;
    int64_t peak;
    uint64_t max_ulp;
    int64_t shared_nans, samples, lowest_bin;
    double squares[3]; /* of the reference, the candidate and the error */
} Figures;

typedef struct {
    Figures figures;
    Sample worst[WORST_KEPT];
    int64_t highest_bin;
    double largest_candidate;
    double lanes[3][STRIP], errors[STRIP], ratios[STRIP];
    uint64_t steps[STRIP];
    int64_t counts[BINS];
} Work;

#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Without their signs, floats are ordered as their bits are, and integer maxima vectorise. */
INLINE int64_t size_of(double value) { return bits_of(value) & INT64_MAX; }

INLINE void widen(const float *restrict values, double *restrict wide, size_t count) {
    for (size_t i = 0; i < count; i++) wide[i] = values[i];
}

/* Whether any is larger. That is seldom so, and far cheaper to tell than the largest. */
INLINE int exceeds(const double *values, size_t count, double size) {
    int64_t signs = 0;
    for (size_t i = 0; i < count; i++) signs |= bits_of(size) - size_of(values[i]);
    return signs < 0;
}

INLINE double largest_size(const double *values, size_t count, double so_far) {
    int64_t top = bits_of(so_far);
    if (exceeds(values, count, so_far))
        for (size_t i = 0; i < count; i++) top = MAX(size_of(values[i]), top);
    return double_of(top);
}

/* How many values of the type lie between, and how many pairs differ in their bits. */
#define COUNT_STEPS(name, type, unsigned_type, magnitude)                                        \
    INLINE uint64_t name(const char *r, const char *c, uint64_t *restrict steps, size_t count,   \
                         int64_t *differing) {                                                   \
        unsigned_type top = 0, unequal = 0;                                                      \
        for (size_t i = 0; i < count; i++) {                                                     \
            type a, b;                                                                           \
            memcpy(&a, r + i * sizeof a, sizeof a);                                              \
            memcpy(&b, c + i * sizeof b, sizeof b);                                              \
            unsigned_type x = a & magnitude, y = b & magnitude;                                  \
            type gap = (type)(x - y);                                                            \
            unsigned_type apart = (a ^ b) < 0 ? x + y : (unsigned_type)(gap < 0 ? -gap : gap);   \
            steps[i] = apart;                                                                    \
            top = MAX(apart, top);                                                               \
            unequal += a != b;                                                                   \
        }                                                                                        \
        *differing += unequal;                                                                   \
        return top;                                                                              \
    }
COUNT_STEPS(single_steps, int32_t, uint32_t, INT32_MAX)
COUNT_STEPS(double_steps, int64_t, uint64_t, INT64_MAX)

/* Puts zeros for NaN and infinity. False unless each faces its very bits. */
static int set_aside_specials(Work *work, const double *r, const double *c, size_t count,
                              double finite[2][STRIP]) {
    for (size_t i = 0; i < count; i++) {
        int special = size_of(r[i]) >= INFINITE || size_of(c[i]) >= INFINITE;
        if (special && (bits_of(r[i]) != bits_of(c[i]) || work->steps[i])) return 0;
        work->figures.shared_nans += size_of(r[i]) > INFINITE;
        finite[0][i] = special ? 0 : r[i];
        finite[1][i] = special ? 0 : c[i];
    }
    return 1;
}

INLINE int bin_of(const Rules *rules, double error) {
    int bin = rules->first_bins[bits_of(error) >> 51];
    bin += error >= rules->edges[bin];
    while (error >= rules->edges[bin]) bin++; /* only among the denormals */
    return bin;
}

INLINE int64_t count_from(const double *errors, size_t count, double edge) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) total += errors[i] >= edge;
    return total;
}

/* Rounding errors fill few bins, and counting the errors above each edge is then the faster. */
INLINE void count_by_size(Work *work, const Rules *rules, size_t count, double largest) {
    int64_t left = count_from(work->errors, count, double_of(1)), above = 0;
    int bin = bin_of(rules, largest), last = bin - FEW_BINS;
    work->highest_bin = MAX(bin, work->highest_bin);
    for (; above < left && bin > last && bin > 0; bin--) {
        int64_t from_here = count_from(work->errors, count, rules->edges[bin - 1]);
        work->counts[bin] += from_here - above;
        above = from_here;
    }
    int lowest = bin + 1;
    for (size_t i = 0; above < left && i < count; i++) {
        if (work->errors[i] == 0 || work->errors[i] >= rules->edges[bin]) continue;
        int own = bin_of(rules, work->errors[i]);
        work->counts[own]++;
        lowest = own < lowest ? own : lowest;
    }
    if (lowest < work->figures.lowest_bin) work->figures.lowest_bin = lowest;
}

INLINE int fails(const Work *work, const Rules *rules, size_t i, int differs) {
    return (rules->bitwise & differs) |
           ((work->errors[i] > rules->atol) & (work->errors[i] > rules->excused) &
            (work->ratios[i] > rules->rtol) & (work->steps[i] > rules->ulp));
}

/* Mismatches first, then by error; ties go to the lowest index. */
INLINE int outranks(Sample one, const Sample *other) {
    return one.fails != other->fails ? one.fails > other->fails : one.error > other->error;
}

INLINE int is_kept(const Work *work, Sample sample) {
    return work->figures.samples < WORST_KEPT || outranks(sample, &work->worst[WORST_KEPT - 1]);
}

static void keep_worst(Work *work, const Rules *rules, const double *r, const double *c,
                       size_t start, size_t count) {
    Figures *found = &work->figures;
    for (size_t i = 0; i < count; i++) {
        if (bits_of(r[i]) == bits_of(c[i])) continue;
        Sample sample = {start + i, fails(work, rules, i, 1), work->errors[i]};
        if (sample.error > found->max_abs || !found->samples) {
            found->max_abs = sample.error;
            found->peak = sample.index;
        }
        if (!is_kept(work, sample)) continue;
        int64_t place = found->samples < WORST_KEPT ? found->samples++ : WORST_KEPT - 1;
        for (; place && outranks(sample, &work->worst[place - 1]); place--)
            work->worst[place] = work->worst[place - 1];
        work->worst[place] = sample;
    }
}

INLINE void add_equal(Work *restrict work, const double *restrict values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        work->lanes[0][i] += values[i] * values[i];
        work->lanes[1][i] += values[i] * values[i];
    }
}

INLINE void add_unequal(Work *restrict work, const Rules *rules, const double *restrict r,
                        const double *restrict c, size_t start, size_t count) {
    Figures *found = &work->figures;
    int64_t top_error = 0, top_ratio = 0, top_failing = 0, mismatches = 0;
    for (size_t i = 0; i < count; i++) {
        double error = double_of(size_of(c[i] - r[i]));
        int64_t size = MAX(size_of(r[i]), size_of(c[i]));
        double ratio = error / double_of(size | (size ? 0 : bits_of(1.0)));
        work->lanes[0][i] += r[i] * r[i];
        work->lanes[1][i] += c[i] * c[i];
        work->lanes[2][i] += error * error;
        work->errors[i] = error;
        work->ratios[i] = ratio;
        top_error = MAX(bits_of(error), top_error);
        top_ratio = MAX(bits_of(ratio), top_ratio);
    }
    double largest = double_of(top_error);
    found->max_rel = MAX(double_of(top_ratio), found->max_rel);
    if (largest > 0) count_by_size(work, rules, count, largest);
    if (rules->bitwise || (largest > rules->atol && double_of(top_ratio) > rules->rtol)) {
        for (size_t i = 0; i < count; i++) {
            int64_t failing = fails(work, rules, i, bits_of(r[i]) != bits_of(c[i]));
            mismatches += failing;
            top_failing = MAX(bits_of(work->errors[i]) & -failing, top_failing);
        }
        found->mismatches += mismatches;
        double unexcused = rules->bitwise ? double_of(INFINITE) : double_of(top_failing);
        found->max_unexcused = MAX(unexcused, found->max_unexcused);
    }
    Sample best = {0, mismatches > 0, mismatches ? double_of(top_failing) : largest};
    if (largest > found->max_abs || is_kept(work, best)) keep_worst(work, rules, r, c, start, count);
}

/* Beyond these sizes a square may overflow or underflow. */
static int is_moderate(double size) { return size == 0 || (1e-100 < size && size < 1e100); }

/* False for what is left to NumPy: NaN or infinity against anything else, and extreme sizes. */
VECTORISED static int sweep(Work *work, const Rules *rules, const char *reference,
                            const char *candidate, size_t length, size_t width) {
    Figures *found = &work->figures;
    double wide[2][STRIP];
    for (size_t start = 0; start < length; start += STRIP) {
        size_t count = length - start < STRIP ? length - start : STRIP;
        const char *stored_r = reference + start * width, *stored_c = candidate + start * width;
        const double *r = (const double *)stored_r, *c = (const double *)stored_c;
        int equal = !memcmp(stored_r, stored_c, count * width);
        if (width == sizeof(float)) {
            widen((const float *)stored_r, wide[0], count);
            if (!equal) widen((const float *)stored_c, wide[1], count);
            r = wide[0], c = wide[1];
        }
        if (!equal) {
            uint64_t steps =
                width == sizeof(float)
                    ? single_steps(stored_r, stored_c, work->steps, count, &found->differing)
                    : double_steps(stored_r, stored_c, work->steps, count, &found->differing);
            found->max_ulp = MAX(steps, found->max_ulp);
        }
        if (equal) c = r;
        double top_r = largest_size(r, count, found->scale);
        double top_c = largest_size(c, count, work->largest_candidate);
        if (!(bits_of(top_r) < INFINITE && bits_of(top_c) < INFINITE)) {
            if (equal) memset(work->steps, 0, sizeof work->steps);
            if (!set_aside_specials(work, r, c, count, wide)) return 0;
            r = wide[0], c = wide[1];
            top_r = largest_size(r, count, found->scale);
            top_c = largest_size(c, count, work->largest_candidate);
        }
        found->scale = top_r;
        work->largest_candidate = top_c;
        if (top_r >= 1e100 || top_c >= 1e100) return 0;
        if (equal) add_equal(work, r, count);
        else add_unequal(work, rules, r, c, start, count);
    }
    for (size_t i = 0; i < length && i < STRIP; i++)
        for (int k = 0; k < 3; k++) found->squares[k] += work->lanes[k][i];
    return is_moderate(found->scale) && is_moderate(work->largest_candidate) &&
           is_moderate(found->max_abs);
}

static PyObject *measured(Work *work, const Rules *rules, const char *r, const char *c,
                          size_t length, size_t width) {
    work->figures = (Figures){.lowest_bin = BINS};
    work->highest_bin = -1;
    work->largest_candidate = 0;
    for (int k = 0; k < 3; k++)
        memset(work->lanes[k], 0, (length < STRIP ? length : STRIP) * sizeof(double));
    PyThreadState *paused = length > 16 * STRIP ? PyEval_SaveThread() : NULL;
    int done = sweep(work, rules, r, c, length, width);
    if (paused) PyEval_RestoreThread(paused);

    int64_t *counts = work->counts + work->figures.lowest_bin;
    size_t head = sizeof(Figures), worst = work->figures.samples * sizeof(Sample);
    size_t bins = MAX(work->highest_bin + 1 - work->figures.lowest_bin, 0) * sizeof *counts;
    PyObject *record = PyBytes_FromStringAndSize(NULL, done ? head + worst + bins : 0);
    if (record && done) {
        char *bytes = PyBytes_AsString(record);
        memcpy(bytes, &work->figures, head);
        memcpy(bytes + head, work->worst, worst);
        memcpy(bytes + head + worst, counts, bins);
    }
    memset(counts, 0, bins);
    return record;
}

PyObject *measure(PyObject *module, PyObject *arguments) {
    const char *edges, *first_bins;
    Py_ssize_t width, edges_size, first_bins_size;
    Py_buffer r, c;
    PyObject *ends, *records = NULL;
    Rules rules;
    unsigned long long ulp;
    if (!PyArg_ParseTuple(arguments, "y*y*nO!(dddKp)(y#y#)", &r, &c, &width, &PyList_Type, &ends,
                          &rules.atol, &rules.rtol, &rules.excused, &ulp, &rules.bitwise, &edges,
                          &edges_size, &first_bins, &first_bins_size))
        return NULL;
    rules.ulp = ulp;
    rules.edges = (const double *)edges;
    rules.first_bins = (const int16_t *)first_bins;
    Work *work = PyMem_Calloc(1, sizeof *work);
    if (!work) PyErr_NoMemory();
    else if ((width != 4 && width != 8) || r.len != c.len || edges_size != BINS * sizeof(double) ||
             first_bins_size != 4094 * sizeof(int16_t))
        PyErr_SetString(PyExc_ValueError, "the arrays or tables have the wrong size");
    else records = PyList_New(PyList_Size(ends));
    for (Py_ssize_t i = 0, start = 0; records && i < PyList_Size(records); i++) {
        Py_ssize_t end = PyLong_AsSsize_t(PyList_GetItem(ends, i));
        PyObject *record = NULL;
        if (end < start || end > r.len / width)
            PyErr_SetString(PyExc_ValueError, "an end lies outside the arrays");
        else record = measured(work, &rules, (char *)r.buf + start * width,
                               (char *)c.buf + start * width, end - start, width);
        if (record) PyList_SetItem(records, i, record);
        else Py_CLEAR(records);
        start = end;
    }
    PyMem_Free(work);
    PyBuffer_Release(&r);
    PyBuffer_Release(&c);
    return records;
}
