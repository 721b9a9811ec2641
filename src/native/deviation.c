/* The fused kernel for float32 and float64. `core/kernel.py` says what each figure means.
 *
 * An array is taken in strips that stay in the first cache. One pass without branches screens a
 * strip: it sums the squares, and tells whether any maximum may rise. Only then is it examined.
 */
#include "native.h"

#include <math.h>

/* `core/distance.py` sums the squares in the same order, by these two. */
#define STRIP 512
#define LANES 4
#define WORST_KEPT 5
#define BINS 3159
#define FEW_BINS 8
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LOAD(address) (*(const Floats *)(address))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef double Floats __attribute__((vector_size(LANES * 8), aligned(8), may_alias));
typedef int64_t Bits __attribute__((vector_size(LANES * 8)));
typedef uint64_t Wrapping __attribute__((vector_size(LANES * 8)));

typedef struct {
    double atol, rtol;
    uint64_t ulp;
    int bitwise;
    const double *edges;       /* the upper edge of each bin */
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
    Floats squares[3];
    double wide[2][STRIP], errors[STRIP], ratios[STRIP];
    uint64_t steps[STRIP];
    int64_t highest_bin, counts[BINS];
} Work;

typedef struct {
    const char *stored_r, *stored_c;
    const double *r, *c; /* finite, and filled up with zeros to a multiple of the lanes */
    size_t start, count, width;
} Strip;

typedef struct {
    Floats squares[3];
    int64_t differing, suspects; /* the suspects are beyond `atol`, and may be beyond `rtol` */
    int larger, notable;         /* whether the scale rises; whether any other maximum may */
} Screening;

/* Each is compiled by itself. While `max_rel` is below `rtol`, whatever fails is also notable. */
typedef enum { EQUAL, BELOW_RTOL, ANY } Pass;

/* Without their signs, floats are ordered as their bits are, and integer maxima vectorise. */
INLINE int64_t size_of(double value) { return bits_of(value) & INT64_MAX; }

INLINE double largest_size(const double *values, size_t count) {
    int64_t top = 0;
    for (size_t i = 0; i < count; i++) top = MAX(size_of(values[i]), top);
    return double_of(top);
}

/* Mismatches first, then by error; ties go to the lowest index. */
INLINE int outranks(Sample one, const Sample *other) {
    return one.fails != other->fails ? one.fails > other->fails : one.error > other->error;
}

INLINE int is_kept(const Work *work, Sample sample) {
    return work->figures.samples < WORST_KEPT || outranks(sample, &work->worst[WORST_KEPT - 1]);
}

INLINE Screening screen(Work *work, const Rules *rules, const Strip *strip, Pass pass) {
    const Figures *found = &work->figures;
    const Sample *last = &work->worst[WORST_KEPT - 1];
    /* Each ratio is a little low, so that rounding hides nothing. Among the denormals a product
     * can round up to the error all the same, which is why `>=` is asked. */
    double ratio = found->max_rel * (1 - 0x1p-50), rtol = rules->rtol * (1 - 0x1p-50);
    double error = found->samples < WORST_KEPT ? 0 : last->error, atol = rules->atol;
    double scale = found->scale;
    int unused = strip->width == sizeof(float) ? 29 : 0; /* of a double's bits */
    /* Unlike signs put the bits of values with finite squares farther apart than `steps`.
     * Adding `INT64_MIN` lets one signed comparison tell whether a gap lies within +-`steps`. */
    uint64_t steps = MIN(found->max_ulp, (uint64_t)1 << (60 - unused)) << unused;
    int64_t span = INT64_MIN + 2 * steps;
    Screening seen = {0};
    Bits same = {0}, suspects = {0}, larger = {0}, notable = {0};
    size_t i = 0;
    for (; i < strip->count; i += LANES) {
        Floats r = LOAD(strip->r + i), size = (Floats)((Bits)r & INT64_MAX);
        seen.squares[0] += r * r;
        larger |= size > scale;
        if (pass == EQUAL) continue;
        Floats c = LOAD(strip->c + i), e = (Floats)((Bits)(c - r) & INT64_MAX);
        *(Floats *)(work->errors + i) = e;
        seen.squares[1] += c * c;
        seen.squares[2] += e * e;
        Bits alike = (Bits)c == (Bits)r;
        same -= alike;
        if (pass == ANY) suspects -= (e > atol) & (e >= rtol * size);
        Bits apart = (Bits)((Wrapping)c - (Wrapping)r + (steps + INT64_MIN));
        notable |= (apart > span) | (e > error) | ((e >= ratio * size) & ~alike);
    }
    if (pass == EQUAL) seen.squares[1] = seen.squares[0];
    seen.differing = pass == EQUAL ? 0 : i;
    for (int lane = 0; lane < LANES; lane++) {
        seen.differing -= same[lane];
        seen.suspects += suspects[lane];
        seen.larger |= larger[lane] < 0;
        seen.notable |= notable[lane] < 0;
    }
    return seen;
}

/* How many values of the type lie between. */
#define COUNT_STEPS(name, type, unsigned_type, magnitude)                                        \
    INLINE uint64_t name(const Strip *strip, uint64_t *restrict steps) {                         \
        const type *r = (const type *)strip->stored_r, *c = (const type *)strip->stored_c;       \
        unsigned_type top = 0;                                                                   \
        for (size_t i = 0, count = strip->count; i < count; i++) {                               \
            type x = r[i] & magnitude, y = c[i] & magnitude, gap = x > y ? x - y : y - x;        \
            unsigned_type apart = (r[i] ^ c[i]) < 0 ? (unsigned_type)x + y : (unsigned_type)gap; \
            steps[i] = apart;                                                                    \
            top = MAX(apart, top);                                                               \
        }                                                                                        \
        return top;                                                                              \
    }
COUNT_STEPS(single_steps, int32_t, uint32_t, INT32_MAX)
COUNT_STEPS(double_steps, int64_t, uint64_t, INT64_MAX)

INLINE int fails(const Work *work, const Rules *rules, size_t i, int differs) {
    return (rules->bitwise & differs) |
           ((work->errors[i] > rules->atol) & (work->ratios[i] > rules->rtol) &
            (work->steps[i] > rules->ulp));
}

static void keep_worst(Work *work, const Rules *rules, const Strip *strip) {
    Figures *found = &work->figures;
    for (size_t i = 0; i < strip->count; i++) {
        if (bits_of(strip->r[i]) == bits_of(strip->c[i])) continue;
        Sample sample = {strip->start + i, fails(work, rules, i, 1), work->errors[i]};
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

INLINE void examine(Work *work, const Rules *rules, const Strip *strip) {
    Figures *found = &work->figures;
    const double *r = strip->r, *c = strip->c;
    size_t count = strip->count;
    uint64_t steps = strip->width == sizeof(float) ? single_steps(strip, work->steps)
                                                   : double_steps(strip, work->steps);
    for (size_t i = 0; i < count; i += LANES) {
        Bits one = (Bits)LOAD(r + i) & INT64_MAX, other = (Bits)LOAD(c + i) & INT64_MAX;
        Bits size = one ^ ((one ^ other) & (other > one));
        size |= (size == 0) & bits_of(1.0);
        *(Floats *)(work->ratios + i) = LOAD(work->errors + i) / (Floats)size;
    }
    double ratio = largest_size(work->ratios, count), largest = largest_size(work->errors, count);
    int may_fail = rules->bitwise || (largest > rules->atol && ratio > rules->rtol);
    int64_t mismatches = 0, top_failing = 0;
    for (size_t i = 0; may_fail && i < count; i++) {
        int64_t failing = fails(work, rules, i, bits_of(r[i]) != bits_of(c[i]));
        mismatches += failing;
        top_failing = MAX(bits_of(work->errors[i]) & -failing, top_failing);
    }
    found->max_ulp = MAX(steps, found->max_ulp);
    found->max_rel = MAX(ratio, found->max_rel);
    found->mismatches += mismatches;
    Sample best = {0, mismatches > 0, mismatches ? double_of(top_failing) : largest};
    if (largest > found->max_abs || is_kept(work, best)) keep_worst(work, rules, strip);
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

/* Rounding errors fill few bins, and counting those above each edge is then the faster way. */
INLINE void count_by_size(Work *work, const Rules *rules, size_t count, int64_t above_zero) {
    int64_t *lowest = &work->figures.lowest_bin, above = 0;
    int bin = work->highest_bin = bin_of(rules, work->figures.max_abs);
    if (*lowest > bin - FEW_BINS) {
        for (int last = MAX(bin - FEW_BINS, 0); above < above_zero && bin > last; bin--) {
            int64_t from_here = count_from(work->errors, count, rules->edges[bin - 1]);
            work->counts[bin] += from_here - above;
            above = from_here;
        }
        *lowest = MIN(bin + 1, *lowest);
    }
    int low = *lowest;
    for (size_t i = 0; above < above_zero && i < count; i++) {
        int own = bin_of(rules, work->errors[i]), counted = (work->errors[i] > 0) & (own <= bin);
        work->counts[own] += counted;
        low = counted && own < low ? own : low;
    }
    *lowest = low;
}

INLINE void widen(const char *stored, double *restrict wide, size_t count, size_t width) {
    const float *restrict singles = (const float *)stored;
    if (width == sizeof(double)) memcpy(wide, stored, count * width);
    else
        for (size_t i = 0; i < count; i++) wide[i] = singles[i];
    for (; count % LANES; count++) wide[count] = 0;
}

INLINE void copy_strip(Work *work, Strip *strip, int equal) {
    widen(strip->stored_r, work->wide[0], strip->count, strip->width);
    if (!equal) widen(strip->stored_c, work->wide[1], strip->count, strip->width);
    strip->r = work->wide[0];
    strip->c = work->wide[!equal];
}

/* Puts zeros for NaN and infinity. False unless each faces its very bits. */
static int set_aside_specials(Work *work, Strip *strip) {
    copy_strip(work, strip, 0);
    for (size_t i = 0, at = 0; i < strip->count; i++, at += strip->width) {
        if (isfinite(strip->r[i]) && isfinite(strip->c[i])) continue;
        if (memcmp(strip->stored_r + at, strip->stored_c + at, strip->width)) return 0;
        work->figures.shared_nans += isnan(strip->r[i]) != 0;
        work->wide[0][i] = work->wide[1][i] = 0;
    }
    return 1;
}

INLINE int is_finite(const Screening *seen) {
    Floats total = seen->squares[0] + seen->squares[1];
    return isfinite(total[0] + total[1] + total[2] + total[3]);
}

INLINE int add_strip(Work *work, const Rules *rules, Strip *strip) {
    Figures *found = &work->figures;
    int equal = !memcmp(strip->stored_r, strip->stored_c, strip->count * strip->width);
    if (strip->width == sizeof(float) || strip->count % LANES) copy_strip(work, strip, equal);
    Screening seen = equal                          ? screen(work, rules, strip, EQUAL)
                     : found->max_rel < rules->rtol ? screen(work, rules, strip, BELOW_RTOL)
                                                    : screen(work, rules, strip, ANY);
    if (!is_finite(&seen)) {
        if (!set_aside_specials(work, strip)) return 0;
        seen = screen(work, rules, strip, ANY);
        if (!is_finite(&seen)) return 0;
    }
    for (int k = 0; k < 3; k++) work->squares[k] += seen.squares[k];
    if (seen.larger) found->scale = largest_size(strip->r, strip->count);
    if (!seen.differing) return 1;
    found->differing += seen.differing;
    /* Where nothing is notable, no pair is farther apart than one was before. */
    int excused = rules->ulp && found->max_ulp <= rules->ulp;
    int certain = !rules->rtol && !rules->ulp && work->worst[WORST_KEPT - 1].fails;
    if (seen.notable || (seen.suspects && !excused && !certain)) {
        examine(work, rules, strip);
        seen.differing = count_from(work->errors, strip->count, double_of(1)); /* less -0 and 0 */
    } else if (!excused) found->mismatches += seen.suspects;
    if (seen.differing) count_by_size(work, rules, strip->count, seen.differing);
    return 1;
}

/* Whether the largest of these values surely lies where NumPy would not scale them either. */
static int is_moderate(double squares, int zeros) {
    return zeros || (1e-180 < squares && squares < 1e180);
}

/* False for what is left to NumPy: NaN or infinity against anything else, and extreme sizes. */
WIDELY_VECTORISED static int sweep(Work *work, const Rules *rules, const char *r, const char *c,
                                   size_t length, size_t width) {
    Figures *found = &work->figures;
    for (size_t start = 0; start < length; start += STRIP, r += STRIP * width, c += STRIP * width) {
        Strip strip = {
            r, c, (const double *)r, (const double *)c, start, MIN(length - start, STRIP), width};
        if (!add_strip(work, rules, &strip)) return 0;
    }
    for (int k = 0; k < 3; k++)
        for (int lane = 0; lane < LANES; lane++) found->squares[k] += work->squares[k][lane];
    if (found->mismatches) found->max_unexcused = rules->bitwise ? INFINITY : work->worst[0].error;
    return is_moderate(found->squares[0], !found->scale) &&
           is_moderate(found->squares[2], !found->max_abs) &&
           is_moderate(found->squares[1], !found->scale && !found->max_abs);
}

static PyObject *measured(Work *work, const Rules *rules, const char *r, const char *c,
                          size_t length, size_t width) {
    work->figures = (Figures){.lowest_bin = BINS};
    work->highest_bin = -1;
    memset(work->worst, 0, sizeof work->worst);
    memset(work->squares, 0, sizeof work->squares);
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
    if (!PyArg_ParseTuple(arguments, "y*y*nO!(ddKp)(y#y#)", &r, &c, &width, &PyList_Type, &ends,
                          &rules.atol, &rules.rtol, &ulp, &rules.bitwise, &edges, &edges_size,
                          &first_bins, &first_bins_size))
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
        else
            record = measured(work, &rules, (char *)r.buf + start * width,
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
