## libFuzzer targets for everything that we parse. They need `configure CC=clang --enable-fuzzers`.
##
##     make fuzz                             a short run, which is the same every time
##     make fuzz FUZZ_SECONDS=600            that long for each target
##     make fuzz-control FUZZ_SECONDS=600    or for one

fuzz_targets = manifest control status records mailbox task_file
EXTRA_DIST += tests/fuzz/seeds.py tests/fuzz/unguided
scripts += tests/fuzz/run

.PHONY: fuzz fuzz-programs

if FUZZERS

fuzzers = \
	tests/fuzz/fuzz_manifest tests/fuzz/fuzz_control tests/fuzz/fuzz_status \
	tests/fuzz/fuzz_records tests/fuzz/fuzz_mailbox tests/fuzz/fuzz_task_file
EXTRA_PROGRAMS += $(fuzzers)
CLEANFILES += $(fuzzers) libfuzz.a

EXTRA_LIBRARIES = libfuzz.a
libfuzz_a_SOURCES = \
	tests/fuzz/callers.c tests/fuzz/callers.h \
	tests/fuzz/catalog.c tests/fuzz/catalog.h \
	tests/fuzz/damage.c tests/fuzz/damage.h \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/machine.c tests/fuzz/machine.h \
	tests/fuzz/node.c tests/fuzz/node.h \
	tests/fuzz/peers.c tests/fuzz/peers.h \
	tests/fuzz/results.c tests/fuzz/results.h \
	tests/fuzz/rig.c tests/fuzz/rig.h \
	tests/fuzz/workers.c tests/fuzz/workers.h

fuzz_flags = $(AM_LDFLAGS) -fsanitize=fuzzer \
	-Wl,--wrap=open,--wrap=opendir,--wrap=mkdtemp,--wrap=fsync
rig_flags = $(fuzz_flags) \
	-Wl,--wrap=spawn_child,--wrap=kill,--wrap=usage_resident_bytes \
	-Wl,--wrap=sandbox_open,--wrap=sandbox_close,--wrap=sandbox_make_rules \
	-Wl,--wrap=connect,--wrap=poll,--wrap=nanosleep,--wrap=syscall \
	-Wl,--wrap=mesh_doorbell_sleep,--wrap=mesh_spin_until,--wrap=mesh_quick_clock_read \
	-Wl,--wrap=mesh_sdk_watch_node,--wrap=mesh_sdk_unwatch_node,--wrap=mesh_worker_panic \
	-Wl,--wrap=date_now_ms,--wrap=getrandom,--wrap=files_write_all
# libfuzz.a comes first, since it takes the place of the background threads and the reaper.
rig_libs = libfuzz.a libclient.la libworker.la $(daemon_libs)

tests_fuzz_fuzz_manifest_LDADD = libfuzz.a $(daemon_libs)
tests_fuzz_fuzz_manifest_LDFLAGS = $(fuzz_flags)
tests_fuzz_fuzz_control_LDADD = libremote.a $(rig_libs) $(NATS_LIBS)
tests_fuzz_fuzz_control_LDFLAGS = $(rig_flags)
tests_fuzz_fuzz_status_LDADD = $(rig_libs)
tests_fuzz_fuzz_status_LDFLAGS = $(rig_flags)
tests_fuzz_fuzz_records_SOURCES = tests/fuzz/fuzz_records.c \
	supervisor/admin/map/inputs.c supervisor/admin/map/line.c supervisor/admin/map/outputs.c \
	supervisor/admin/map/place.c supervisor/admin/map/results.c supervisor/admin/map/resume.c \
	supervisor/admin/map/seal.c supervisor/admin/spell.c
tests_fuzz_fuzz_records_LDADD = $(rig_libs) $(JANSSON_LIBS)
tests_fuzz_fuzz_records_LDFLAGS = $(rig_flags)
tests_fuzz_fuzz_mailbox_LDADD = $(rig_libs)
tests_fuzz_fuzz_mailbox_LDFLAGS = $(rig_flags)
tests_fuzz_fuzz_task_file_LDADD = $(rig_libs)
tests_fuzz_fuzz_task_file_LDFLAGS = $(rig_flags)

if HAVE_NATS
fuzz_targets += bridge
fuzzers += tests/fuzz/fuzz_bridge
tests_fuzz_fuzz_bridge_SOURCES = tests/fuzz/fuzz_bridge.c \
	tests/fuzz/members.c tests/fuzz/members.h tests/fuzz/wire.c tests/fuzz/wire.h \
	supervisor/bridge/batch_queue.c supervisor/bridge/batch_runner.c supervisor/bridge/bridge.c \
	supervisor/bridge/news.c supervisor/bridge/roster.c supervisor/bridge/streams.c
tests_fuzz_fuzz_bridge_LDADD = libremote.a $(rig_libs) $(NATS_LIBS)
tests_fuzz_fuzz_bridge_LDFLAGS = $(rig_flags) \
	-Wl,--wrap=bridge_start_thread,--wrap=mesh_client_next \
	-Wl,--wrap=natsConnection_PublishMsg,--wrap=natsConnection_PublishString \
	-Wl,--wrap=natsConnection_RequestMsg,--wrap=natsConnection_RequestString
endif

fuzz_runs = 200
fuzz-manifest: fuzz_runs = 20000

fuzz: $(addprefix fuzz-,$(fuzz_targets))

fuzz-programs: $(BUILT_SOURCES)
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) $(fuzzers)
	$(AM_V_at)rm -rf tests/fuzz/work/seeds
	$(AM_V_at)$(PYTHON) -B $(srcdir)/tests/fuzz/seeds.py tests/fuzz/work/seeds

$(addprefix fuzz-,$(fuzz_targets)): fuzz-%: fuzz-programs
	$(AM_V_at)$(srcdir)/tests/fuzz/run $* $(fuzz_runs) $(FUZZ_SECONDS)

else

fuzz:
	@echo 'make fuzz needs a build from: configure CC=clang --enable-fuzzers' >&2
	@exit 1

endif
