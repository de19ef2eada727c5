/*
 * The first process. It measures nothing: it runs each row in a child, and however that ends, it
 * ends the row's processes and removes its files.
 */
#ifndef BENCH_KEEPER_H
#define BENCH_KEEPER_H

#include "bench/rows.h"

/* Call once, before any row. */
void keeper_begin(void);

/* False if the row failed. If a signal interrupts it, this process clears up and dies of that. */
bool keeper_run(const struct row *row, unsigned nodes);

#endif
