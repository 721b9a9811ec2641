/* Splits lines of text into their words and their numbers, as `formats/text/prose.py` does with
 * the expression `numerals.IN_TEXT`. It also notes what each line may be to a table, by the rules
 * of `formats/text/log_rows.py`. Every line ends in a line feed, which stops every loop.
 */
#include "numerals.h"

#define LONGEST 4000
#define AFTER_WORDS '\xff'
#define AFTER_LINE '\xfe'

/* `formats/text/c_lines.py` says what the traits and the records mean. */
enum {
    BLANK = 1,
    ODD = 2,
    ROW = 4,
    MOSTLY_NUMBERS = 8,
    ONLY_NUMBERS = 16,
    HEADER = 32,
    TITLED = 64,
    ASIDE = 128,
    RULE = 256,
};
typedef struct {
    int64_t text_end, kinds_end, values_end;
    int32_t cells;
    uint16_t digits, traits;
} Record;
typedef struct {
    int64_t position, start, stop;
} Declined;

/* The text, and all that has been found in it so far. */
typedef struct {
    const char *start, *end;
    const Power *powers;
    char *kinds, *is_integer;
    double *values;
    Declined *declined;
    int64_t kinds_size, count, declined_count;
} Scan;

/* What the tokens of one line, which blanks separate, would be as a table's cells. */
typedef struct {
    int64_t numbers, words;
    int is_mixed;
    int64_t token_numbers;
    int token_has_text, token_has_fraction;
    int ends_in_fraction, ends_in_number;
} Cells;

INLINE int is_lower(char c) { return (unsigned char)(c - 'a') < 26; }
INLINE int is_letter(char c) { return is_lower(c | 0x20); }
INLINE int is_word(char c) { return is_letter(c) || is_digit(c) || c == '_'; }
INLINE int is_sign(char c) { return c == '-' || c == '+'; }
INLINE int is_exponent(char c) { return (c | 0x20) == 'e' || (c | 0x20) == 'd'; }
INLINE int is_space(char c) { return is_blank(c) || c == '\r'; }
INLINE int is_ascii(char c) { return !(c & 0x80); }

INLINE const char *after_digits(const char *at) {
    while (is_digit(*at)) at++;
    return at;
}

/* Whether the text goes on with such characters. In the pattern, 9 is any digit, e any letter of
 * an exponent, and + either sign. */
INLINE int looks_like(const char *at, const char *pattern) {
    for (; *pattern; pattern++, at++) {
        char c = *pattern;
        if (c == '9' ? !is_digit(*at) : c == 'e' ? !is_exponent(*at) : c == '+' ? !is_sign(*at) : *at != c)
            return 0;
    }
    return 1;
}

/* Where a numeral without its sign ends, or NULL if none starts here. */
INLINE const char *unsigned_end(const char *at) {
    const char *point = after_digits(at), *end = point;
    if (is_letter(*at)) {
        int is_short = starts_with(at, "nan") || starts_with(at, "inf");
        end = at + (starts_with(at, "infinity") ? 8 : 3);
        return is_short && !is_word(*end) && !looks_like(end, ".9") ? end : NULL;
    }
    if (*point == '.') end = after_digits(point + 1);
    int64_t whole = point - at, fraction = end == point ? 0 : end - point - 1;
    if (!(whole || fraction) || whole > LONGEST || fraction > LONGEST) return NULL;
    if (whole == 1 && fraction && looks_like(end, "e+999.9")) return end + 4;
    if (whole <= 1 && fraction >= 2 && looks_like(end, "+999") && end[1] != '0' &&
        !(is_digit(end[4]) || end[4] == '.' || is_exponent(end[4])))
        return end + 4;
    if (is_exponent(*end)) {
        const char *first = end + 1 + is_sign(end[1]), *last = after_digits(first);
        if (last - first > 4) return NULL;
        if (last > first) end = last;
    }
    return looks_like(end, ".9") ? NULL : end;
}

/* Where the numeral ends that starts here, or NULL. It is not the tail of a name or a version. */
INLINE const char *numeral_end(const char *line, const char *at) {
    char c = *at;
    if (is_sign(c)) return unsigned_end(at + 1);
    if (!(is_digit(c) || c == '.' || (c | 0x20) == 'n' || (c | 0x20) == 'i')) return NULL;
    int may_start = at == line || !(is_word(at[-1]) || at[-1] == '.') ||
                    (at - line >= 2 && looks_like(at - 2, "..")) ||
                    (at - line >= 5 && looks_like(at - 5, "9e+999."));
    return may_start ? unsigned_end(at) : NULL;
}

/* Adds a numeral's value, or else notes it for Python. Gives its significant digits. */
INLINE int add_numeral(Scan *scan, const char *at, const char *stop) {
    double *value = &scan->values[scan->count];
    Column column = {0, 0};
    int is_read = read_numeral(at, scan->end, scan->powers, 0, value, &column) == stop;
    char alone[64];
    if (!is_read && stop - at < (int64_t)sizeof alone) { /* what follows may have misled it: 5eV */
        char *end = (char *)memcpy(alone, at, stop - at) + (stop - at);
        *end = '\n';
        is_read = read_numeral(alone, end + 1, scan->powers, 0, value, &column) == end;
    }
    if (!is_read) {
        *value = 0;
        scan->declined[scan->declined_count++] =
            (Declined){scan->count, at - scan->start, stop - scan->start};
    }
    scan->is_integer[scan->count++] = !(column.marks & FRACTION);
    return is_read ? column.digits : 0;
}

INLINE void end_token(Cells *cells) {
    if (!(cells->token_numbers || cells->token_has_text)) return;
    cells->is_mixed |= cells->token_numbers && cells->token_has_text;
    cells->numbers += cells->token_numbers;
    cells->words += cells->token_has_text;
    cells->ends_in_fraction = cells->token_has_fraction;
    cells->ends_in_number = !cells->token_has_text;
    cells->token_numbers = cells->token_has_text = cells->token_has_fraction = 0;
}

INLINE void add_masked_cell(Cells *cells) {
    end_token(cells);
    cells->numbers++;
    cells->ends_in_fraction = cells->ends_in_number = 0;
}

/* Whether a character that starts with this byte is one that Python takes for a blank. */
INLINE int is_wide_space(const unsigned char *at) {
    if (at[0] == 0xC2) return at[1] == 0x85 || at[1] == 0xA0;
    if (at[0] < 0xE1 || at[0] > 0xE3 || at[1] == '\n') return 0;
    int code = (at[0] & 0xF) << 12 | (at[1] & 0x3F) << 6 | (at[2] & 0x3F);
    return code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
           code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/* Whether a line has neither a letter nor a digit. */
INLINE int may_be_rule(const char *at) {
    while (*at != '\n' && !is_letter(*at) && !is_digit(*at)) at++;
    return *at == '\n';
}

/* Whether a line may be a horizontal one, or a message such as a warning. */
INLINE int may_stand_aside(const char *at) {
    while (*at != '\n' && is_ascii(*at) && !is_letter(*at) && !is_digit(*at)) at++;
    for (int i = 0; i < 7 && at[i] != '\n'; i++)
        if (!is_ascii(at[i])) return 1;
    return *at == '\n' || starts_with(at, "warn") || starts_with(at, "note") ||
           starts_with(at, "info") || starts_with(at, "error") || starts_with(at, "debug");
}

/* Whether the first token with a letter in it has no small one. */
INLINE int may_start_in_capitals(const char *at) {
    while (*at != '\n' && is_ascii(*at) && !is_letter(*at)) at++;
    for (; *at != '\n' && !is_blank(*at); at++)
        if (is_lower(*at)) return 0;
    return 1;
}

/* Whether stars stand at both ends of a line. */
INLINE int is_banner(const char *line, const char *end) {
    while (is_space(*line)) line++;
    while (end > line && is_space(end[-1])) end--;
    return looks_like(line, "***") && looks_like(end - 3, "***");
}

/* The length of what stands for a masked cell here, or 0. */
INLINE int mask_length(const char *at) {
    static const char *const masks[] = {"<empty>", "<ignored>"};
    for (int i = 0; i < 2; i++)
        if (!strncmp(at, masks[i], strlen(masks[i]))) return strlen(masks[i]);
    return 0;
}

/* Scans one line, and gives where its line feed stands. */
static const char *scan_line(Scan *scan, const char *line, Record *record) {
    char *kind = scan->kinds + scan->kinds_size, *words = kind;
    const char *at = line, *stop, *after_mask = NULL, *last_seen = NULL;
    Cells cells = {0};
    int is_odd = 0, has_stars = 0, has_wide_gap = 0, digits = 0;
    while (*at != '\n') {
        if (is_space(*at)) {
            const char *first = at;
            while (is_space(*at)) at++;
            has_wide_gap |= last_seen && (at - first > 1 || *first == '\t');
            end_token(&cells);
            continue;
        }
        if ((stop = numeral_end(line, at))) {
            int own = add_numeral(scan, at, stop);
            digits = own > digits ? own : digits;
            cells.token_numbers++;
            cells.token_has_fraction |= after_digits(at) < stop;
            *kind++ = AFTER_WORDS;
            words = kind;
            last_seen = (at = stop) - 1;
            continue;
        }
        if (kind > words && is_space(at[-1])) *kind++ = ' ';
        if (is_letter(*at)) {
            cells.token_has_text = 1;
            do *kind++ = *at++;
            while (is_letter(*at));
            last_seen = at - 1;
            continue;
        }
        stop = at + 1;
        if (looks_like(at, "***")) {
            while (*stop == '*') stop++;
            has_stars = 1;
            is_odd |= last_seen && (*last_seen == '=' || *last_seen == ':');
            add_masked_cell(&cells);
        } else if (*at == '<' && mask_length(at)) {
            stop = at + mask_length(at);
            is_odd |= (at > line && !is_space(at[-1])) || !(is_space(*stop) || *stop == '\n') ||
                      (after_mask && last_seen == after_mask - 1);
            after_mask = stop;
            add_masked_cell(&cells);
        } else {
            is_odd |= ((unsigned char)*at < ' ' && *at != '\x1b') ||
                      is_wide_space((const unsigned char *)at);
            cells.token_has_text = 1;
        }
        while (at < stop) *kind++ = *at++;
        last_seen = at - 1;
    }
    end_token(&cells);
    *kind++ = AFTER_LINE;
    scan->kinds_size = kind - scan->kinds;

    int is_row = last_seen && !cells.is_mixed && cells.numbers >= cells.words && !is_banner(line, at);
    int is_header = !cells.ends_in_fraction && (!cells.ends_in_number || has_wide_gap || has_stars);
    int traits = (last_seen ? 0 : BLANK) | (is_odd ? ODD : 0) | (may_stand_aside(line) ? ASIDE : 0);
    if (may_be_rule(line)) traits |= RULE;
    if (is_row)
        traits |= ROW | (cells.numbers > cells.words ? MOSTLY_NUMBERS : 0) |
                  (cells.words ? 0 : ONLY_NUMBERS);
    if (is_header) traits |= HEADER | (may_start_in_capitals(line) ? TITLED : 0);
    *record = (Record){at + 1 - scan->start, scan->kinds_size, scan->count,
                       cells.numbers + cells.words, digits, traits};
    return at;
}

/* How a line's tabs divide it: their number, and a bit for each cell that holds something. */
typedef struct {
    int64_t tabs;
    uint64_t filled;
} Tabs;

INLINE Tabs tabs_of(const char *at, const char *end) {
    Tabs found = {0, 0};
    if (!memchr(at, '\t', end - at)) return found;
    for (; at < end; at++) {
        found.tabs += *at == '\t';
        if (!is_space(*at) && found.tabs < 64) found.filled |= UINT64_C(1) << found.tabs;
    }
    return found;
}

static void scan_all(Scan *scan, Record *records) {
    Record *above = NULL;
    Tabs before = {0, 0};
    for (const char *line = scan->start; line < scan->end; records++) {
        const char *end = scan_line(scan, line, records);
        if (!(records->traits & BLANK)) {
            /* Between such lines, `formats/text/tabs.py` may find empty cells. */
            Tabs own = tabs_of(line, end);
            if (above && own.tabs == before.tabs && (own.filled != before.filled || own.tabs >= 64)) {
                above->traits |= ODD;
                records->traits |= ODD;
            }
            above = records;
            before = own;
        }
        line = end + 1;
    }
}

PyObject *scan_lines(PyObject *module, PyObject *arguments) {
    const char *text, *powers;
    Py_ssize_t size, powers_size, lines = 0;
    if (!PyArg_ParseTuple(arguments, "y#y#", &text, &size, &powers, &powers_size)) return NULL;
    if (!size || text[size - 1] != '\n' || powers_size != POWERS * sizeof(Power))
        return PyErr_Format(PyExc_ValueError, "it takes whole lines");
    for (const char *at = text; (at = memchr(at, '\n', text + size - at)); at++) lines++;

    /* Something parts any two numerals, if only a sign. Only what is filled takes memory. */
    Py_ssize_t most = size / 2 + 1;
    Record *records = PyMem_Malloc(lines * sizeof(Record));
    Scan scan = {text, text + size, (const Power *)powers, PyMem_Malloc(size), PyMem_Malloc(most),
                 PyMem_Malloc(most * sizeof(double)), PyMem_Malloc(most * sizeof(Declined)), 0, 0, 0};
    PyObject *found;
    if (records && scan.kinds && scan.is_integer && scan.values && scan.declined) {
        Py_BEGIN_ALLOW_THREADS
        scan_all(&scan, records);
        Py_END_ALLOW_THREADS
        found = Py_BuildValue("y#y#y#y#y#", records, (Py_ssize_t)(lines * sizeof(Record)),
                              scan.kinds, (Py_ssize_t)scan.kinds_size,
                              scan.values, (Py_ssize_t)(scan.count * sizeof(double)),
                              scan.is_integer, (Py_ssize_t)scan.count,
                              scan.declined, (Py_ssize_t)(scan.declined_count * sizeof(Declined)));
    } else {
        found = PyErr_NoMemory();
    }
    PyMem_Free(records);
    PyMem_Free(scan.kinds);
    PyMem_Free(scan.is_integer);
    PyMem_Free(scan.values);
    PyMem_Free(scan.declined);
    return found;
}
