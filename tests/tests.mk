## Unit tests are Check programs. Integration tests are pytest modules that run the real programs.

TEST_EXTENSIONS = .py

# These try the packages and the wheel, and so are not part of `make check`. .ci/run runs them.
EXTRA_DIST += tests/system/container.py tests/system/sandbox_probe.py tests/system/test_packages.py
EXTRA_DIST += tests/system/intrusion.py tests/system/test_wheel.py

if CAN_TEST

PY_LOG_COMPILER = $(PYTHON) -B -m pytest
AM_PY_LOG_FLAGS = -p no:cacheprovider -ra -q
AM_TESTS_ENVIRONMENT = \
	export BUILD_DIR='$(abs_builddir)' CC='$(CC)' CXX='$(CXX)' SANITIZERS='$(SANITIZERS)';

unit_tests = \
	tests/unit/test_abi \
	tests/unit/test_backtrace \
	tests/unit/test_base \
	tests/unit/test_catalog \
	tests/unit/test_cpus \
	tests/unit/test_direct \
	tests/unit/test_exchange \
	tests/unit/test_files \
	tests/unit/test_frame \
	tests/unit/test_handover \
	tests/unit/test_histogram \
	tests/unit/test_lifecycle \
	tests/unit/test_logs \
	tests/unit/test_manifest \
	tests/unit/test_page_steps \
	tests/unit/test_pages \
	tests/unit/test_parse \
	tests/unit/test_pipes \
	tests/unit/test_pools \
	tests/unit/test_preload \
	tests/unit/test_protocols \
	tests/unit/test_quick_clock \
	tests/unit/test_record \
	tests/unit/test_rooms \
	tests/unit/test_roster \
	tests/unit/test_shelf \
	tests/unit/test_stream \
	tests/unit/test_totals \
	tests/unit/test_tickets
# These start first, or they would be left to run alone at the end.
slow_tests = \
	tests/integration/network/test_lockstep.py \
	tests/integration/storage/test_crashes.py \
	tests/integration/upgrades/test_upgrades.py
integration_tests = \
	tests/integration/batches/test_map.py \
	tests/integration/batches/test_map_cluster.py \
	tests/integration/batches/test_map_commands.py \
	tests/integration/batches/test_map_nats.py \
	tests/integration/batches/test_map_places.py \
	tests/integration/batches/test_yielding.py \
	tests/integration/calls/test_calls.py \
	tests/integration/calls/test_cancelling.py \
	tests/integration/calls/test_client.py \
	tests/integration/calls/test_folders.py \
	tests/integration/calls/test_leaks.py \
	tests/integration/calls/test_limits.py \
	tests/integration/calls/test_pages.py \
	tests/integration/calls/test_permissions.py \
	tests/integration/calls/test_streams.py \
	tests/integration/calls/test_submit.py \
	tests/integration/calls/test_verdicts.py \
	tests/integration/install/test_completion.py \
	tests/integration/install/test_compress.py \
	tests/integration/install/test_install.py \
	tests/integration/install/test_libraries.py \
	tests/integration/install/test_no_landlock.py \
	tests/integration/install/test_pdftext.py \
	tests/integration/install/test_public_api.py \
	tests/integration/install/test_thumbnail.py \
	tests/integration/network/test_remote.py \
	tests/integration/network/test_remote_access.py \
	tests/integration/network/test_remote_faults.py \
	tests/integration/network/test_remote_streams.py \
	tests/integration/python/test_executor.py \
	tests/integration/python/test_executor_hosts.py \
	tests/integration/python/test_executor_sandbox.py \
	tests/integration/python/test_python.py \
	tests/integration/python/test_python_concurrency.py \
	tests/integration/python/test_serve.py \
	tests/integration/sandbox/test_commands.py \
	tests/integration/sandbox/test_distrust.py \
	tests/integration/sandbox/test_grants.py \
	tests/integration/sandbox/test_lifetimes.py \
	tests/integration/sandbox/test_real_code.py \
	tests/integration/sandbox/test_refusals.py \
	tests/integration/storage/test_backtraces.py \
	tests/integration/storage/test_checkpoints.py \
	tests/integration/storage/test_evidence.py \
	tests/integration/storage/test_logs.py \
	tests/integration/storage/test_output.py \
	tests/integration/storage/test_persist.py \
	tests/integration/storage/test_state.py \
	tests/integration/stress/test_chaos.py \
	tests/integration/tools/test_bench.py \
	tests/integration/tools/test_command_line.py \
	tests/integration/tools/test_events.py \
	tests/integration/tools/test_metrics.py \
	tests/integration/tools/test_notify.py \
	tests/integration/tools/test_outcomes.py \
	tests/integration/tools/test_replay.py \
	tests/integration/tools/test_top.py \
	tests/integration/upgrades/test_dropping_in.py \
	tests/integration/upgrades/test_releases.py \
	tests/integration/upgrades/test_toml.py \
	tests/integration/upgrades/test_watch.py \
	tests/integration/workers/test_accessors.py \
	tests/integration/workers/test_forking.py \
	tests/integration/workers/test_handshake.py \
	tests/integration/workers/test_keepers.py \
	tests/integration/workers/test_mailbox.py \
	tests/integration/workers/test_pipe_faults.py \
	tests/integration/workers/test_pipes.py \
	tests/integration/workers/test_plain_host.py \
	tests/integration/workers/test_policies.py \
	tests/integration/workers/test_pools.py \
	tests/integration/workers/test_preload.py \
	tests/integration/workers/test_processes.py \
	tests/integration/workers/test_resources.py \
	tests/integration/workers/test_rest.py \
	tests/integration/workers/test_restarts.py \
	tests/integration/workers/test_workers.py
TESTS = $(slow_tests) $(integration_tests) $(unit_tests)
check_PROGRAMS = $(unit_tests) \
	tests/tools/caller tests/tools/toml_dump tests/workers/plain tests/workers/probe
EXTRA_DIST += $(slow_tests) $(integration_tests) \
	tests/integration/conftest.py \
	tests/integration/helpers/attempts.py \
	tests/integration/helpers/batches.py \
	tests/integration/helpers/cgroups.py \
	tests/integration/helpers/client.py \
	tests/integration/helpers/emitter.py \
	tests/integration/helpers/examples.py \
	tests/integration/helpers/hosts.py \
	tests/integration/helpers/intruder.py \
	tests/integration/helpers/loader.py \
	tests/integration/helpers/lossy.py \
	tests/integration/helpers/nats.py \
	tests/integration/helpers/nats_client.py \
	tests/integration/helpers/nats_keys.py \
	tests/integration/helpers/nats_path.py \
	tests/integration/helpers/nats_relay.py \
	tests/integration/helpers/ops.py \
	tests/integration/helpers/pdfs.py \
	tests/integration/helpers/pipes.py \
	tests/integration/helpers/plain_host.py \
	tests/integration/helpers/plain_values.py \
	tests/integration/helpers/polling.py \
	tests/integration/helpers/processes.py \
	tests/integration/helpers/python_module.py \
	tests/integration/helpers/release.py \
	tests/integration/helpers/reply_fuzzer.py \
	tests/integration/helpers/sandboxes.py \
	tests/integration/helpers/sloppy.py \
	tests/integration/helpers/submitter.py \
	tests/integration/helpers/supervisor.py \
	tests/integration/helpers/system_calls.py \
	tests/integration/helpers/targets.py \
	tests/integration/helpers/tasks.py \
	tests/integration/helpers/views.py \
	tests/integration/helpers/wire.py \
	tests/pytest.ini \
	tests/tools/orphaner.c

## `make check-calls` runs the tests of tests/integration/calls, and so for each folder there.

test_groups = batches calls install network python sandbox storage stress tools upgrades workers
$(test_groups:%=check-%): check-%:
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(filter tests/integration/$*/%,$(TESTS))'

check_LTLIBRARIES = libunit.la
libunit_la_SOURCES = tests/unit/unit.c tests/unit/unit.h
libunit_la_LIBADD = $(CHECK_LIBS)

tests_unit_test_abi_LDADD = libunit.la libabi.la
tests_unit_test_backtrace_LDADD = libunit.la $(daemon_libs)
tests_unit_test_base_LDADD = libunit.la libbase.a
tests_unit_test_catalog_LDADD = libunit.la libmanifest.a libbase.a libabi.la
tests_unit_test_catalog_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strdup
tests_unit_test_histogram_SOURCES = tests/unit/test_histogram.c supervisor/admin/histogram.c
tests_unit_test_histogram_LDADD = libunit.la
tests_unit_test_cpus_LDADD = libunit.la libbase.a
tests_unit_test_exchange_LDADD = libunit.la libabi.la
tests_unit_test_roster_SOURCES = tests/unit/test_roster.c supervisor/bridge/roster.c
tests_unit_test_roster_LDADD = libunit.la libbase.a
tests_unit_test_files_LDADD = libunit.la libbase.a
tests_unit_test_files_LDFLAGS = -Wl,--wrap=unlinkat
tests_unit_test_frame_LDADD = libunit.la libproto.la
tests_unit_test_handover_LDADD = libunit.la $(daemon_libs)
tests_unit_test_record_LDADD = libunit.la libbase.a libproto.la $(ZSTD_LIBS)
tests_unit_test_lifecycle_LDADD = libunit.la $(daemon_libs)
tests_unit_test_logs_LDADD = libunit.la $(daemon_libs)
tests_unit_test_parse_SOURCES = tests/unit/test_parse.c supervisor/admin/parse.c
tests_unit_test_parse_LDADD = libunit.la
tests_unit_test_direct_LDADD = libunit.la libclient.la
tests_unit_test_direct_LDFLAGS = \
	-Wl,--wrap=mesh_doorbell_ring,--wrap=mesh_link_alive,--wrap=mesh_page_withdraw
tests_unit_test_manifest_LDADD = libunit.la libmanifest.a libbase.a libabi.la
tests_tools_caller_LDADD = libclient.la
tests_tools_toml_dump_LDADD = libmanifest.a libbase.a libabi.la
tests_unit_test_pools_LDADD = libunit.la $(daemon_libs)
tests_unit_test_preload_LDADD = libunit.la $(daemon_libs)
tests_unit_test_page_steps_LDADD = libunit.la libabi.la
tests_unit_test_quick_clock_LDADD = libunit.la libabi.la
tests_unit_test_pages_LDADD = libunit.la libabi.la
tests_unit_test_pipes_LDADD = libunit.la libabi.la
tests_unit_test_protocols_LDADD = libunit.la libabi.la
tests_unit_test_rooms_LDADD = libunit.la libworker.la
tests_unit_test_shelf_LDADD = libunit.la libabi.la
tests_unit_test_stream_LDADD = libunit.la libabi.la
tests_unit_test_tickets_LDADD = libunit.la libabi.la
tests_unit_test_totals_LDADD = libunit.la $(daemon_libs)

worker_ops = tests/workers/ops.c tests/workers/ops.h tests/workers/pipe_ops.c
tests_workers_plain_SOURCES = \
	tests/workers/plain.c tests/workers/plain_pipes.c tests/workers/plain_pipes.h $(worker_ops)
tests_workers_probe_SOURCES = tests/workers/probe.c $(worker_ops)
tests_workers_probe_LDADD = libworker.la
check_PROGRAMS += tests/workers/release
tests_workers_release_LDADD = libworker.la

check_PROGRAMS += tests/workers/sloppy
tests_workers_sloppy_LDADD = libworker.la
check_PROGRAMS += tests/workers/emitter
tests_workers_emitter_LDADD = libworker.la
check_PROGRAMS += tests/workers/traitor
tests_workers_traitor_LDADD = libworker.la
check_PROGRAMS += tests/workers/loader tests/workers/streams
tests_workers_loader_LDADD = libworker.la
tests_workers_streams_SOURCES = tests/workers/streams.cc
tests_workers_streams_CXXFLAGS = -Wall -Wextra $(SANITIZERS)
tests_workers_streams_LDADD = libworker.la

check_PROGRAMS += tests/workers/sorter
tests_workers_sorter_SOURCES = tests/workers/sorter.cc
tests_workers_sorter_CXXFLAGS = -Wall -Wextra -pthread $(SANITIZERS)
tests_workers_sorter_LDADD = libworker.la
EXTRA_DIST += tests/workers/painter.py

# Whatever CFLAGS says: optimised, with debug information, and without frame pointers.
check_PROGRAMS += tests/workers/crasher
tests_workers_crasher_LDADD = libworker.la
tests/workers/crasher.$(OBJEXT): override CFLAGS += -O2 -g -fomit-frame-pointer

check_PROGRAMS += tests/workers/intruder
tests_workers_intruder_LDADD = libworker.la

check_PROGRAMS += tests/tools/submitter
tests_tools_submitter_LDADD = libclient.la
tests_tools_submitter_LDFLAGS = -Wl,--wrap=clock_gettime,--wrap=malloc,--wrap=calloc,--wrap=realloc

# test_logs.py compiles it, as a shared object without sanitizers.
EXTRA_DIST += tests/tools/wall_clock.c
# And test_remote_faults.py this one.
EXTRA_DIST += tests/tools/held_reader.c

## The kill test. `make check` has a short run of it.

check_PROGRAMS += tests/tools/chaos tests/workers/victim
ledger = tests/tools/ledger.c tests/tools/ledger.h
tests_tools_chaos_SOURCES = \
	tests/tools/chaos.c tests/tools/chaos.h tests/tools/chaos_caller.c tests/tools/chaos_site.c \
	$(ledger)
tests_tools_chaos_LDADD = libsandbox.a libmanifest.a libbase.a libclient.la $(SECCOMP_LIBS)
tests_workers_victim_SOURCES = tests/workers/victim.c $(ledger)
tests_workers_victim_LDADD = libworker.la

## Kills and pauses, together.
BLOWS = 200000
chaos: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) meshvisord tests/tools/chaos tests/workers/victim
	tests/tools/chaos ./meshvisord tests/workers/victim $(BLOWS) $(SEED)

else

check-local:
	@echo 'The tests need Check, and Python 3.11 with pytest: ./bootstrap check installs them.' >&2
	@exit 1

endif

.PHONY: chaos
