/* Reads one numeral. It declines any of which it is not sure that `formats/text/numerals.py`
 * reads it alike, and that module then reads it.
 *
 * A numeral is a significand times 10^power. Its product with the leading 128 bits of that power
 * of ten decides the rounding unless it lies next to a tie (the method of Eisel and Lemire).
 */
#pragma once

#include "native.h"

#include <math.h>

#define LOWEST_POWER (-342)
#define POWERS 651
#define MOST_DIGITS 19
#define DOUBLE_DIGITS 17

typedef struct {
    uint64_t high, low; /* 10^power is (high + low / 2^64) * 2^exponent, rounded down */
    int64_t exponent;
} Power;

/* What is known of a column. `formats/text/c_numerals.py` names the marks. */
enum { FRACTION = 1, POINT = 2, GROUPED = 4 };
typedef struct {
    uint8_t digits, marks;
} Column;

INLINE int is_digit(char c) { return (unsigned char)(c - '0') < 10; }
INLINE int is_blank(char c) { return c == ' ' || c == '\t'; }

/* Eight at a time where there are so many. The value may overflow; the caller counts digits. */
INLINE const char *add_digits(const char *at, const char *end, uint64_t *value) {
    uint64_t total = *value, word;
    for (; __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        word ^= 0x3030303030303030;
        if ((word | (word + 0x7676767676767676)) & 0x8080808080808080) break;
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
        total = total * 100000000 + ((word * 10000 + (word >> 32)) & 0xFFFFFFFF);
    }
    for (; is_digit(*at); at++) total = total * 10 + (*at - '0');
    *value = total;
    return at;
}

/* The nearest normal double, or NaN where that is in doubt or would lose a digit. */
INLINE double nearest(uint64_t significand, int64_t power, int digits, const Power *powers) {
    if (power < LOWEST_POWER || power >= LOWEST_POWER + POWERS) return NAN;
    const Power *ten = &powers[power - LOWEST_POWER];
    int shift = __builtin_clzll(significand);
    __uint128_t wide = significand << shift;
    __uint128_t product = wide * ten->high + (wide * ten->low >> 64); /* at most 2 too small */
    int dropped = 74 + (int)(product >> 127);
    uint64_t mantissa = product >> dropped, rest = product >> (dropped - 64);
    if (rest - (UINT64_C(1) << 63) + 1 <= 1) return NAN;
    int64_t exponent = ten->exponent + dropped - shift + 1075;
    if (exponent < 1 || exponent > 2045) return NAN;
    if (digits > DOUBLE_DIGITS) {
        /* It must be how that double prints: off by less than half of the last digit. Just
         * below a power of ten, the digits are ten times as fine. */
        double off = fabs((double)(int64_t)rest) * 0x1p-64 / mantissa * significand;
        int leading_one = significand == 100000000000000000 || significand == 1000000000000000000;
        if (off > (leading_one ? 0.0499999 : 0.4999999)) return NAN;
    }
    return double_of(((exponent - 1) << 52) + mantissa + (rest >> 63));
}

INLINE int starts_with(const char *at, const char *word) {
    for (; *word; word++, at++)
        if ((*at | 0x20) != *word) return 0;
    return 1;
}

/* Where the numeral ends, or NULL. A line break before `end` stops every loop. */
INLINE const char *read_numeral(const char *at, const char *end, const Power *powers, int delimited,
                                double *value, Column *column) {
    int negative = *at == '-';
    at += negative || *at == '+';
    const char *first = at;
    if (*at > '9') {
        int nan = starts_with(at, "nan");
        *value = copysign(nan ? NAN : INFINITY, negative ? -1 : 1);
        *column = (Column){0, FRACTION};
        return nan || starts_with(at, "inf") ? at + 3 : NULL;
    }
    uint64_t significand = 0;
    while (*at == '0') at++;
    const char *lead = at, *point = at = add_digits(at, end, &significand);
    int64_t digits = at - lead, power = 0;
    if (*at == '.') {
        for (at++; !digits && *at == '0';) at++;
        const char *rest = at;
        at = add_digits(at, end, &significand);
        digits += at - rest;
        power = point + 1 - at;
    }
    if (digits > MOST_DIGITS || at - first > 400 || at - first == (at != point)) return NULL;
    if ((*at | 0x20) == 'e' || (*at | 0x20) == 'd') {
        int below = *++at == '-';
        const char *start = at += below || *at == '+';
        int64_t exponent = 0;
        for (; is_digit(*at) && at - start < 4; at++) exponent = exponent * 10 + (*at - '0');
        if (at == start) return NULL;
        power += below ? -exponent : exponent;
    }
    if (at == point) {
        /* In a delimited file, 007 is a code. */
        if (significand > UINT64_C(1) << 53 || (delimited && lead > first && at - first > 1))
            return NULL;
        if (negative && !significand && at - first > 1) return NULL;
        *column = (Column){0, negative && !significand ? FRACTION : 0};
        *value = (double)significand;
    } else {
        int grouped = lead == first && point > first && point - first <= 3 && at - point == 4 &&
                      is_digit(point[1]) && is_digit(point[2]);
        *column = (Column){digits, FRACTION | (*point != '.' ? 0 : grouped ? GROUPED : POINT)};
        *value = significand ? nearest(significand, power, digits, powers) : 0;
        if (isnan(*value)) return NULL;
    }
    *value = negative ? -*value : *value;
    return at;
}
