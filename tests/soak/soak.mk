## `make soak [SOAK_SECONDS=1200] [SEED=n]`. `make check` has a short run of it.

.PHONY: soak

if CAN_TEST

integration_tests += \
	tests/integration/calls/test_late_sends.py tests/integration/stress/test_soak.py \
	tests/integration/stress/test_wraps.py
check_PROGRAMS += tests/soak/aged tests/soak/soak

killer = tests/tools/chaos_audit.c tests/tools/chaos_guest.c tests/tools/chaos_killer.c
tests_tools_chaos_SOURCES += $(killer)

tests_soak_soak_SOURCES = \
	tests/soak/administrator.c tests/soak/audit.c tests/soak/cast.c tests/soak/census.c \
	tests/soak/soak.c tests/soak/soak.h \
	tests/tools/chaos.h tests/tools/chaos_caller.c tests/tools/chaos_site.c $(killer) $(ledger)
tests_soak_soak_LDADD = libdaemon.a libsandbox.a libmanifest.a libbase.a libclient.la $(EV_LIBS) \
	$(MD_LIBS) $(SECCOMP_LIBS) $(ZSTD_LIBS)

tests_soak_aged_SOURCES = tests/soak/aged.c tests/soak/gauge.c $(ledger) $(meshvisord_SOURCES)
tests_soak_aged_LDADD = $(meshvisord_LDADD)
tests_soak_aged_LDFLAGS = \
	-Wl,--wrap=slot_clear,--wrap=dispatch_use_files,--wrap=mesh_tickets_rebuild \
	-Wl,--wrap=direct_lease,--wrap=logs_tick

SOAK_SECONDS = 1200
soak: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) tests/soak/aged tests/soak/soak tests/workers/victim
	tests/soak/soak tests/soak/aged tests/workers/victim $(SOAK_SECONDS) $(SEED)

endif
