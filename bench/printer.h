/* The growth row's worker for logs. */
#ifndef BENCH_PRINTER_H
#define BENCH_PRINTER_H

/* Each task prints this as many times as its arg says, with a write for each. */
#define PRINTER_LINE "a line of sixty-four bytes, as a worker might log for a request\n"

#endif
