## Failing the Nth allocation or system call. `make check` takes a sample, and `make faults` all.

if CAN_TEST

fault_tests = tests/integration/stress/test_faults.py tests/integration/stress/test_feature_faults.py
slow_tests += $(fault_tests)
integration_tests += tests/integration/upgrades/test_images.py
EXTRA_DIST += \
	tests/integration/helpers/hooked.py tests/integration/helpers/interceptor.py \
	tests/integration/helpers/sweep.py

check_PROGRAMS += tests/faults/hooked
tests_faults_hooked_SOURCES = \
	tests/faults/census.c tests/faults/hooks.c tests/faults/hooks.h $(meshvisord_SOURCES)
tests_faults_hooked_LDADD = $(meshvisord_LDADD)
tests_faults_hooked_LDFLAGS = \
	-Wl,--wrap=ev_set_allocator,--wrap=job_thread_start,--wrap=mmap,--wrap=munmap \
	-Wl,--wrap=ev_loop_fork,--wrap=supervisor_start

faults: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) meshadm meshvisord tests/faults/hooked tests/tools/caller \
		tests/workers/emitter tests/workers/probe tests/workers/release
	$(AM_TESTS_ENVIRONMENT) FAULTS=all $(PY_LOG_COMPILER) $(AM_PY_LOG_FLAGS) -s \
		$(addprefix $(srcdir)/,$(fault_tests))

endif

.PHONY: faults
