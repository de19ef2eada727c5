/* Dates and times as RFC 3339 has them. No key needs one's value, so they are only checked. */
#include "manifest/toml_scan.h"

static bool digits(struct scan *scan, unsigned count, unsigned min, unsigned max, unsigned *number)
{
    for (*number = 0; count > 0; count--) {
        unsigned digit = scan_digit(scan_peek(scan, 0));

        if (digit >= 10)
            return false;
        *number = *number * 10 + digit;
        scan->at++;
    }
    return *number >= min && *number <= max;
}

static unsigned days_in(unsigned year, unsigned month)
{
    static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);

    return month == 2 && leap ? 29 : days[month - 1];
}

static bool date(struct scan *scan)
{
    unsigned year, month, day;

    return digits(scan, 4, 0, 9999, &year) && scan_take(scan, "-") &&
           digits(scan, 2, 1, 12, &month) && scan_take(scan, "-") &&
           digits(scan, 2, 1, days_in(year, month), &day);
}

static bool hours_and_minutes(struct scan *scan)
{
    unsigned number;

    return digits(scan, 2, 0, 23, &number) && scan_take(scan, ":") &&
           digits(scan, 2, 0, 59, &number);
}

static bool time_of_day(struct scan *scan)
{
    unsigned second; /* 60 is a leap second */

    if (!hours_and_minutes(scan) || !scan_take(scan, ":") || !digits(scan, 2, 0, 60, &second))
        return false;
    if (!scan_take(scan, "."))
        return true;
    const char *fraction = scan->at;
    while (scan_digit(scan_peek(scan, 0)) < 10)
        scan->at++;
    return scan->at > fraction;
}

static bool offset(struct scan *scan)
{
    if (scan_take(scan, "+") || scan_take(scan, "-"))
        return hours_and_minutes(scan);
    return scan_take(scan, "Z") || scan_take(scan, "z");
}

bool scan_is_date_time(struct toml_text word)
{
    struct scan scan = {.at = word.bytes, .end = word.bytes + word.len};

    if (scan_peek(&scan, 2) == ':')
        return time_of_day(&scan) && scan.at == scan.end;
    if (!date(&scan))
        return false;
    if (scan.at == scan.end)
        return true;
    bool separated = scan_take(&scan, "T") || scan_take(&scan, "t") || scan_take(&scan, " ");
    if (!separated || !time_of_day(&scan))
        return false;
    return scan.at == scan.end || (offset(&scan) && scan.at == scan.end);
}
