/* Steps for the results file of `meshadm map`. */
#ifndef FUZZ_RESULTS_H
#define FUZZ_RESULTS_H

#include "tests/fuzz/fuzz.h"

/* Resumes a range from these bytes, with --retry-failed if the first is odd. */
void results_resume(struct input *input);

/* Writes a line with a status, and these bytes as its input, output and message; and reads it. */
void results_spell(struct input *input);

#endif
