## What later releases and other machines must keep: ABIs, stored formats, arm64.

EXTRA_DIST += \
	tests/compat/abi.sh tests/compat/libmesh-client.abi tests/compat/libmesh-worker.abi \
	tests/compat/arm64-libraries.sh tests/compat/conftest.py tests/compat/make_samples.py \
	tests/compat/promises.txt tests/compat/recorder.py tests/compat/samples \
	tests/compat/samples.py tests/compat/test_arm64.py

.PHONY: abi-check abi-renew arm64-check clean-arm64 samples

## `make abi-check` fails if a library would break programs that are built already. After an
## addition, `make abi-renew` makes that a promise too.

abi-check abi-renew: abi-%: $(BUILT_SOURCES)
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) $(lib_LTLIBRARIES)
	$(AM_V_at)$(srcdir)/tests/compat/abi.sh $* $(lib_LTLIBRARIES:%.la=.libs/%.so)

if CAN_TEST

unit_tests += tests/compat/test_task_file
tests_compat_test_task_file_LDADD = libunit.la libabi.la
integration_tests += tests/compat/test_promises.py tests/compat/test_samples.py

## `make samples` stores this release's formats beside those of the earlier ones.

samples: all
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) tests/tools/caller tests/workers/plain tests/workers/probe
	$(AM_V_at)$(AM_TESTS_ENVIRONMENT) PYTHONPATH=$(srcdir)/tests/integration/helpers \
		$(PYTHON) -B $(srcdir)/tests/compat/make_samples.py $(VERSION)

## `make arm64-check` builds the code of both libraries, the examples and the tests of abi/ for
## arm64, and runs them in qemu-user. That shows nothing about memory ordering: see `make tsan`.

ARM64_CC = aarch64-linux-gnu-gcc
ARM64_LIBC = /usr/aarch64-linux-gnu
ARM64_ROOT = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/meshvisor/arm64

arm64_objects = $(patsubst %.c,arm64/%.o,$(filter %.c,$(1)))
arm64_abi = $(call arm64_objects,$(libabi_la_SOURCES))
arm64_worker = $(call arm64_objects,$(libworker_la_SOURCES)) $(arm64_abi)
arm64_client = $(call arm64_objects,$(libclient_la_SOURCES) $(libproto_la_SOURCES) \
	proto/control.pb-c.c) $(arm64_abi)
arm64_examples = $(foreach name,compress linear tally thumbnail words,\
	arm64/worker-sdk/examples/$(name)/$(name))
arm64_unit_tests = arm64/tests/compat/test_task_file \
	$(addprefix arm64/tests/unit/test_,abi exchange page_steps pages pipes protocols shelf tickets)
arm64_programs = $(arm64_examples) $(arm64_unit_tests) \
	arm64/tests/tools/caller arm64/tests/workers/probe

arm64/%.o: %.c
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(ARM64_CC) -I. -include config.h -DBINDIR='"$(bindir)"' \
		$(addprefix -I$(srcdir)/,. abi worker-sdk client-sdk supervisor) \
		-isystem $(ARM64_ROOT)/usr/include -isystem $(ARM64_ROOT)/usr/include/stb \
		-std=c11 -pthread -O2 $(WARNINGS) -Werror -MMD -MP -c -o $@ $<
-include $(wildcard arm64/*/*.d arm64/*/*/*.d arm64/*/*/*/*.d)

$(arm64_examples): $(arm64_worker)
$(arm64_unit_tests): arm64/tests/unit/unit.o $(arm64_abi)
arm64/tests/tools/caller: $(arm64_client)
arm64/tests/workers/probe: $(call arm64_objects,$(worker_ops)) $(arm64_worker)

$(arm64_programs): %: %.o
	$(AM_V_CCLD)$(ARM64_CC) -pthread -o $@ $^ -L$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu \
		-Wl,-Bstatic -lcheck_pic -lsubunit -lprotobuf-c -lstb -lzstd -Wl,-Bdynamic -lm

# On one CPU. On two of an x86, qemu 7.2 lets a load-acquire pass an earlier store-release, which
# arm64 forbids, and wake-ups are lost.
arm64_run = QEMU_LD_PREFIX=$(ARM64_LIBC) taskset -c "$$(taskset -cp $$$$ | sed 's/.*[ ,-]//')"

arm64-check: all
	$(AM_V_at)$(srcdir)/tests/compat/arm64-libraries.sh '$(ARM64_ROOT)'
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) $(arm64_programs) tests/tools/caller tests/workers/probe
	$(AM_V_at)for test in $(arm64_unit_tests); do $(arm64_run) qemu-aarch64 $$test || exit; done
	$(AM_V_at)$(AM_TESTS_ENVIRONMENT) $(arm64_run) \
		$(PY_LOG_COMPILER) $(AM_PY_LOG_FLAGS) $(srcdir)/tests/compat/test_arm64.py

endif

clean-local: clean-arm64
clean-arm64:
	rm -rf arm64
