## Two checks of the lock-free protocols that `make check` leaves out: spin, and ThreadSanitizer.

EXTRA_DIST += tests/model/run \
	tests/model/calls.pml tests/model/caller.pml tests/model/host.pml tests/model/node.pml \
	tests/model/stream.pml tests/model/watchdog.pml

.PHONY: model tsan

model:
	CC='$(CC)' $(srcdir)/tests/model/run

# Straight from the sources, since the usual objects may be built with ASan, which excludes TSan.
tsan_tests = tests/unit/test_exchange.tsan tests/unit/test_stream.tsan \
	tests/unit/test_pages.tsan tests/unit/test_pipes.tsan tests/unit/test_protocols.tsan
CLEANFILES += $(tsan_tests)

$(tsan_tests): tests/unit/%.tsan: tests/unit/%.c $(libabi_la_SOURCES) $(meshinclude_HEADERS) \
		$(abiinclude_HEADERS) tests/unit/unit.c tests/unit/unit.h config.h
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(CC) -I. $(AM_CPPFLAGS) $(CPPFLAGS) -std=c11 -pthread -g -O1 \
		-fsanitize=thread $(WARNINGS) -o $@ $(filter %.c,$^) $(LDFLAGS) $(CHECK_LIBS)

# Older TSans cannot start under the wider address randomization of newer kernels. Containers often
# forbid turning that off, so we do it only where we may.
tsan: $(tsan_tests)
	$(AM_V_at)fixed='setarch -R'; $$fixed true 2>/dev/null || fixed=; \
	for test in $(tsan_tests); do \
		TSAN_OPTIONS="halt_on_error=1 $$TSAN_OPTIONS" $$fixed ./$$test || exit; \
	done
