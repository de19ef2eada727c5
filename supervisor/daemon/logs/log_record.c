#include "daemon/logs/log_record.h"

#include "base/array.h"
#include "base/date.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

enum {
    MOST_DIGITS = 18
};

/* Most output is plain ASCII, and copying it is several times cheaper than decoding it. */
static size_t printable_ascii(const char *bytes, size_t len)
{
    size_t n = 0;

    while (n < len && bytes[n] >= ' ' && bytes[n] <= '~')
        n++;
    return n;
}

size_t log_record_format(char line[LOG_RECORD_BYTES], const char *name, struct log_record *record)
{
    char date[DATE_SIZE], pid[16] = "";

    /* A worker's lines always carry its pid, so they cannot pass for the supervisor's. */
    if (record->pid)
        snprintf(pid, sizeof pid, "[%d]", record->pid);
    size_t start = (size_t)snprintf(line, LOG_RECORD_BYTES,
                                    "%s #%" PRIu64 " %s%s: ", date_format(date, record->time_ms),
                                    record->number, name, pid);
    size_t len = record->len < LOG_LINE_BYTES ? record->len : LOG_LINE_BYTES;
    size_t plain = printable_ascii(record->text, len), end = start + plain;

    memcpy(line + start, record->text, plain);
    end += text_escape(line + end, LOG_RECORD_BYTES - end, record->text + plain, len - plain);
    record->text = line + start;
    record->len = end - start;
    line[end] = '\n';
    return end + 1;
}

static bool take(const char **at, const char *end, char wanted)
{
    if (*at == end || **at != wanted)
        return false;
    ++*at;
    return true;
}

bool log_record_take_number(const char **at, const char *end, char then, uint64_t *number)
{
    int digits = 0;

    for (*number = 0; *at < end && **at >= '0' && **at <= '9' && digits < MOST_DIGITS; digits++)
        *number = *number * 10 + (uint64_t)(*(*at)++ - '0');
    return digits > 0 && take(at, end, then);
}

static bool take_time(const char **at, const char *end, uint64_t *ms)
{
    static const char after[] = {'-', '-', 'T', ':', ':', '.', 'Z'};
    int parts[ARRAY_LEN(after)];

    for (size_t i = 0; i < ARRAY_LEN(after); i++) {
        uint64_t part;

        if (!log_record_take_number(at, end, after[i], &part) || part > 9999)
            return false;
        parts[i] = (int)part;
    }
    time_t seconds = timegm(&(struct tm){.tm_year = parts[0] - 1900,
                                         .tm_mon = parts[1] - 1,
                                         .tm_mday = parts[2],
                                         .tm_hour = parts[3],
                                         .tm_min = parts[4],
                                         .tm_sec = parts[5]});
    *ms = (uint64_t)seconds * 1000 + (uint64_t)parts[6];
    return seconds >= 0;
}

static bool take_speaker(const char **at, const char *end, pid_t *pid)
{
    uint64_t number = 0;

    while (*at < end && **at != '[' && **at != ':')
        ++*at;
    if (take(at, end, '[') && !log_record_take_number(at, end, ']', &number))
        return false;
    *pid = (pid_t)number;
    return number <= INT32_MAX && take(at, end, ':') && take(at, end, ' ');
}

bool log_record_parse(const char **at, const char *end, struct log_record *record)
{
    const char *in = *at, *newline = memchr(in, '\n', (size_t)(end - in));

    *at = newline ? newline + 1 : end;
    if (!newline || !take_time(&in, newline, &record->time_ms) || !take(&in, newline, ' ') ||
        !take(&in, newline, '#') || !log_record_take_number(&in, newline, ' ', &record->number) ||
        !take_speaker(&in, newline, &record->pid))
        return false;
    record->text = in;
    record->len = (size_t)(newline - in);
    return true;
}

size_t log_record_whole_lines(const char *bytes, size_t len)
{
    const char *newline = len > 0 ? memrchr(bytes, '\n', len) : NULL;

    return newline ? (size_t)(newline - bytes) + 1 : 0;
}

uint64_t log_record_last_number(const char *lines, size_t len)
{
    for (size_t end = len, start; end > 0; end = start) {
        struct log_record record;

        start = log_record_whole_lines(lines, end - 1);
        if (log_record_parse(&(const char *){lines + start}, lines + end, &record))
            return record.number;
    }
    return 0;
}
